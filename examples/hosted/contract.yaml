# What every task's workspace must hold at the end. It checks form: the loop never sees the answers.
checks:
  - {name: whole_number, file: answer.txt, pattern: '^[0-9]+$'}
