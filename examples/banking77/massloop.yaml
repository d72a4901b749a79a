model: {name: HuggingFaceTB/SmolLM2-360M-Instruct, temperature: 0.6}
signal: self
tasks:
  from: {train: train.csv, test: test.csv}
  instruction: Name the intent of this message from a bank's customer.
  input: text
  answer: category
  choices: [automatic_top_up, exchange_rate, get_disposable_virtual_card,
    passcode_forgotten, pending_transfer, receiving_money, reverted_card_payment?,
    top_up_reverted, topping_up_by_card, transfer_into_account]
  sample: {train: 80, holdout: 100, test: 100}
search:
  strategy: staged
  max_tokens: 64
  staged: {tasks: 10, blocks: [aggregate], rounds: 2, topologies: 1}
judge: {max_tokens: 24}
training: {steps: 20}
