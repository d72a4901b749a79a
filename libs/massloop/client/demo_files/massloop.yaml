# The demo project, sized for two CPU cores. docs/reference.md explains every key.
name: quickstart
seed: 0
generations: 2            # cycles to run; generation 0 is the base model

tasks: tasks/             # a folder for each task; holdout tasks decide promotion, and test tasks are only scored
workflow: workflow.yaml   # the first workflow, and
contract: contract.yaml   # the contract, of tasks that have none of their own

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct   # a hub name or a folder
  url: null               # or an OpenAI-compatible server, such as http://127.0.0.1:8000/v1
  temperature: 0.5

episode:
  orchestration: guided   # the orchestrator may call only the agents that are ready
  tools: [write_file]     # without `run`, no sandbox is needed
  max_turns: 5
  max_tokens: 176
  max_reply_tokens: 56
  max_message_chars: 24
  max_retries: 1

executors:
  slots: 24               # episodes at once; the model answers them in one batch

search:
  strategy: pooled        # or staged, or the paper's: incumbent
  iterations: 1           # proposals for each task in each cycle
  max_agents: 1           # workers, beside the orchestrator
  max_tokens: 96

judge:
  max_tokens: 32
  tests: 1                # pairs with a known answer, for each task, before its verdicts count

collection:
  episodes: 3             # of each task's best workflow
  keep: 2                 # of those that meet the contract
  against_bare: better    # once trained, this model often does better bare; then collect those

training:
  enabled: true           # false: search only
  rank: 8
  alpha: 16
  learning_rate: 0.001
  steps: 20
  windows_per_step: 2
  warmup_steps: 2
  validate_every: 20

budget: {tokens: null, hours: null}
