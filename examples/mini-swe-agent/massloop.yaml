name: mini-swe-agent
model: {name: HuggingFaceTB/SmolLM2-360M-Instruct}
agent:
  name: mini-swe-agent
  folder: agent
  arguments: ["{folder}/small.yaml"]
  prompt: >-
    You write small Python programs with one bash command. For example, to write hi.py, which
    prints 1 + 1, the command is: echo 'print(1 + 1)' > hi.py
sandbox: {kind: container, image: "python:3.12-slim"}
generations: 1
episode: {max_reply_tokens: 56}
executors: {slots: 2}
search: {max_tokens: 96, race: {heats: 1, candidates: 2}}
collection: {episodes: 3, keep: 1, validation: 0}
training: {rank: 8, alpha: 16, learning_rate: 5e-4, steps: 6, warmup_steps: 1, windows_per_step: 2, rehearsal: 0}
