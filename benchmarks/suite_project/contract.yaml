# Form only: any word of the file passes.
checks:
  - {name: one_word, file: answer.txt, pattern: '^[A-Za-z]+$'}
  - {name: not_invented, file: answer.txt, quotes_file: input.txt}
