name: agents-sdk
model: {name: Qwen/Qwen3.6-27B, url: "http://127.0.0.1:8000/v1"}
tasks:
  from: messages.csv
  instruction: Give the status of the customer's order.
  input: message
  answer: status
agent:
  folder: agent
  command: [python, "{folder}/main.py"]
  prompt: You answer a shop's customers.
sandbox: {python: .venv/bin/python}
executors: {slots: 4}
training: {enabled: false}
