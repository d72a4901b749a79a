# For runs with `preset: paper`. Give it after production.yaml. It asks for fourteen 80 GB GPUs:
# four replicas of two to serve, and six on one node to train. These sizes are estimates.
controller:
  resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 8Gi}}
executor:
  drainSeconds: 3600
  scratch: 64Gi
  resources: {requests: {cpu: "4", memory: 16Gi}, limits: {memory: 24Gi}}
  autoscaling: {maxReplicas: 32, scaleDownSeconds: 900}
evaluator:
  replicas: 4
  drainSeconds: 600
optimizer:
  replicas: 2
  drainSeconds: 600
trainer:
  scratch: 200Gi
  resources: {requests: {cpu: "2", memory: 16Gi}, limits: {memory: 32Gi}}

model:
  name: Qwen/Qwen3.6-27B
  contextTokens: 131072
  maxRank: 256  # four cycles of rank 64
  toolCallParser: qwen3_coder
  reasoningParser: qwen3
  replicas: 4
  gpus: 2
  startupSeconds: 3600
  drainSeconds: 600
  sharedMemory: 32Gi
  resources: {requests: {cpu: "16", memory: 128Gi, ephemeral-storage: 96Gi}, limits: {memory: 192Gi}}
training:
  gpus: 6
  gpuMemory: 79Gi
  # With FSDP each GPU holds a whole window, and one of 49,152 tokens would leave it no room.
  processes: 1
  sharedMemory: 32Gi
  scratch: 400Gi
  resources: {requests: {cpu: "32", memory: 256Gi, ephemeral-storage: 160Gi}, limits: {memory: 384Gi}}
