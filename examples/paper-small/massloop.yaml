# The paper's kind of task, with files, tools and a free orchestrator, at a size that a CPU can run.
name: paper-small
preset: paper
generations: 1
tasks: tasks/             # with no first workflow, the optimizer drafts one
contract: contract.yaml
model: {name: HuggingFaceTB/SmolLM2-1.7B-Instruct}
episode: {max_turns: 10, max_tokens: 800, max_reply_tokens: 160}
search: {iterations: 1, max_agents: 2, max_tokens: 400}
judge: {max_tokens: 64}
collection: {episodes: 2, keep: 1, validation: 0, against_bare: better}
training: {rank: 8, alpha: 16, steps: 2, windows_per_step: 1, warmup_steps: 0}
