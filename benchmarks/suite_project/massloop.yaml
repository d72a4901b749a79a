name: suite
generations: 2
tasks: tasks/
workflow: workflow.yaml
contract: contract.yaml
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, temperature: 0.5}
episode:
  tools: [read_file, write_file]
  max_turns: 6
  max_tokens: 200
  max_reply_tokens: 48
  max_message_chars: 24
  max_retries: 0
executors: {slots: 24}
search: {iterations: 1, max_agents: 1, max_tokens: 96}
judge: {max_tokens: 32, tests: 1}
collection: {episodes: 3, keep: 2, validation: 0, against_bare: better}
training: {rank: 8, alpha: 16, learning_rate: 0.001, steps: 30, windows_per_step: 2, warmup_steps: 2}
