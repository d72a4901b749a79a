# The quick start: `make run`. It fine-tunes a small model on a CPU, with no key.
name: tickets
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
tasks:
  from: tickets.csv
  instruction: Name the team that gets this ticket.
  input: "{subject}\n{body}"
  answer: category
  sample: {train: 200, holdout: 40, test: 60}
training:
  learning_rate: 0.002
  steps: 50
  windows_per_step: 8
  rehearsal: 2
