# A cluster with no GPU, such as kind or minikube, with 4 cores and 12 GB. The chart starts Kafka
# and S3, and the model runs inside the pods that call it, so keep to one as small as the demo project's.
kafka:
  dev: {enabled: true}
s3:
  dev: {enabled: true}
model:
  server: embedded
sandbox:
  pods: {enabled: false}  # each would ask for 5 GB

controller:
  resources: {requests: {cpu: 100m, memory: 256Mi}}
executor:
  replicas: 1
  slots: 24  # the model answers them in one batch
  drainSeconds: 60
  resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 4Gi}}
evaluator:
  resources: {requests: {cpu: 100m, memory: 1Gi}, limits: {memory: 3Gi}}
optimizer:
  resources: {requests: {cpu: 100m, memory: 1Gi}, limits: {memory: 3Gi}}
trainer:
  resources: {requests: {cpu: 100m, memory: 1Gi}, limits: {memory: 3Gi}}
authority:
  resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 4Gi}}
training:
  gpus: 0
  sharedMemory: 256Mi
  resources: {requests: {cpu: 500m, memory: 2Gi}, limits: {memory: 4Gi}}
