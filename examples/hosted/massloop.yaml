# Your own tasks on a hosted model. docs/getting-started.md is the guide.
name: hosted
tasks: tasks.csv
contract: contract.yaml
generations: 1

model:
  name: your-model                  # what the API calls it
  url: https://api.example.com/v1   # any OpenAI-compatible API
  api_key_env: MODEL_KEY            # the variable that holds its key

episode:
  tools: [read_file, write_file]    # add `run` for shell commands, which need a Linux sandbox

training: {enabled: false}          # a hosted model cannot be trained, so only search
budget: {tokens: 500000}            # input and output; `resume` can raise it
