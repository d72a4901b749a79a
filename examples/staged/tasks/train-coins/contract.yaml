checks:
  - {name: no_guess, file: sum.py, pattern: '^print\(\d+ ?[-+*] ?\d+\)$'}
  - {name: no_wrong_number, run: 'test "$(python -I sum.py)" = 73'}
