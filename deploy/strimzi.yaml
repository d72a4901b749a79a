# Kafka for deploy/helm/production.yaml, in massloop's namespace. It needs the Strimzi operator,
# 0.49 or later, with STRIMZI_POD_SECURITY_PROVIDER_CLASS=restricted.
apiVersion: kafka.strimzi.io/v1
kind: KafkaNodePool
metadata:
  name: nodes
  labels: {strimzi.io/cluster: events}
spec:
  replicas: 3
  roles: [controller, broker]
  storage: {type: persistent-claim, size: 100Gi, deleteClaim: false}
  template:
    pod:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {strimzi.io/cluster: events, strimzi.io/pool-name: nodes}
---
apiVersion: kafka.strimzi.io/v1
kind: Kafka
metadata:
  name: events
spec:
  kafka:
    listeners:
      - name: tls
        port: 9093
        type: internal
        tls: true
        authentication: {type: scram-sha-512}
        networkPolicyPeers:
          - podSelector: {matchLabels: {app.kubernetes.io/name: massloop}}
    authorization: {type: simple}
    config:
      auto.create.topics.enable: false
      default.replication.factor: 3
      min.insync.replicas: 2
  entityOperator:
    topicOperator: {}
    userOperator: {}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: massloop
  labels: {strimzi.io/cluster: events}
spec:
  # Never change this: a mandate's events must stay in one partition.
  partitions: 8
  replicas: 3
  config:
    cleanup.policy: delete
    retention.ms: -1
    retention.bytes: -1
    min.insync.replicas: 2
    unclean.leader.election.enable: false
    compression.type: uncompressed
---
# The controller and the authority. No user can delete records or change the topic.
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: massloop-reader
  labels: {strimzi.io/cluster: events}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
      - resource: {type: topic, name: massloop, patternType: literal}
        operations: [Read, Write, Describe, DescribeConfigs]
---
# The five services of the loop, which must not learn the results of sealed checks.
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: massloop-writer
  labels: {strimzi.io/cluster: events}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
      - resource: {type: topic, name: massloop, patternType: literal}
        operations: [Write, Describe]
