# What the final workspace of every task must meet. The loop sees this and cannot change it.
# It checks form only: the wrong word from the sentence passes too.
checks:
  - {name: one_word, file: answer.txt, pattern: '^[A-Z][a-z]{2,}$'}
  - {name: not_invented, file: answer.txt, quotes_task: true}
