model: {name: HuggingFaceTB/SmolLM2-360M-Instruct, temperature: 0.6}
signal: self
tasks:
  from: {train: train.jsonl, test: test.jsonl}
  instruction: Solve the problem step by step, and end with the number.
  input: question
  answer: answer
  sample: {train: 4, holdout: 8, test: 20}
episode: {max_reply_tokens: 224}
search:
  strategy: staged
  max_tokens: 64
  staged: {tasks: 4, blocks: [aggregate], rounds: 1, topologies: 0}
judge: {max_tokens: 24}
training: {enabled: false}
