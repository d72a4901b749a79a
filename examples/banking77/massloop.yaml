model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
signal: self              # the labels only score the result
generations: 2
tasks:
  from: {train: train.csv, test: test.csv}
  instruction: Name the intent of this message from a bank's customer.
  input: text
  answer: category
  choices: [automatic_top_up, exchange_rate, get_disposable_virtual_card,
    passcode_forgotten, pending_transfer, receiving_money, reverted_card_payment?,
    top_up_reverted, topping_up_by_card, transfer_into_account]
  sample: {train: 120, holdout: 30, test: 200}
search: {race: {heats: 1, candidates: 3, tasks: 64}}
judge: {max_tokens: 40}
training: {learning_rate: 0.002, steps: 20, warmup_steps: 2, rehearsal: 2}
