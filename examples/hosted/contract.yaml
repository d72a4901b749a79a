# What every task's workspace must hold at the end. It checks form, since no agent sees the answers.
checks:
  - {name: whole_number, file: answer.txt, pattern: '^[0-9]+$'}
