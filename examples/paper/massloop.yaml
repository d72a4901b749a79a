# The paper's model and sizes, on open-ended research tasks. This project has never been run.
name: paper-scale
preset: paper
generations: 2
tasks: tasks.csv          # with no first workflow, the optimizer drafts one for each task
contract: contract.yaml
model:
  name: Qwen/Qwen3.6-27B
  url: http://massloop-model:8000/v1   # the chart's vLLM; see deploy/helm/paper.yaml
sandbox: {timeout_seconds: 1800, memory_mb: 16384, workspace_mb: 4096}
executors: {slots: 8}

# Assumptions, for the GPU hours that `check` gives. Replace them with your own measurements.
speed:
  output_tokens: 800      # a second on one GPU, over a full batch
  training_tokens: 580    # the paper's 19 hours on six H100s, if each window was full
