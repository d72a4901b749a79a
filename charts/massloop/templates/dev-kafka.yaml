{{/* Kafka's own scripts, since the image's entry point writes to its root file system. */}}
{{- define "massloop.kafkaFormat" -}}
name: format
command: [/opt/kafka/bin/kafka-storage.sh, format, --ignore-formatted]
args: [--config=/config/server.properties, --cluster-id=bWFzc2xvb3AtZGV2LWxvZw]
env: [{name: LOG_DIR, value: /tmp}]
{{- end }}

{{- define "massloop.kafkaBroker" -}}
name: kafka
command: [/opt/kafka/bin/kafka-server-start.sh, /config/server.properties]
env:
- {name: LOG_DIR, value: /tmp}
- {name: KAFKA_HEAP_OPTS, value: -Xmx512m}
ports: [{name: kafka, containerPort: 9092}]
readinessProbe: {tcpSocket: {port: kafka}, periodSeconds: 5}
{{- end }}

{{- if .Values.kafka.dev.enabled }}
{{- $name := print (include "massloop.name" .) "-kafka" }}
{{- $part := dict "top" . "name" "kafka" }}
{{- $store := dict
  "port" 9092
  "config" (dict "configMap" (dict "name" $name))
  "init" (include "massloop.kafkaFormat" .)
  "container" (include "massloop.kafkaBroker" .)
}}
{{ include "massloop.devStore" (merge $store $part) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "massloop.metadata" $part | nindent 2 }}
data:
  server.properties: |
    process.roles=broker,controller
    node.id=1
    controller.quorum.voters=1@127.0.0.1:9093
    controller.listener.names=CONTROLLER
    listeners=PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
    advertised.listeners=PLAINTEXT://{{ $name }}:9092
    listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
    log.dirs=/data/kafka
    auto.create.topics.enable=false
    offsets.topic.replication.factor=1
    transaction.state.log.replication.factor=1
    transaction.state.log.min.isr=1
    # With one broker, only the disk keeps an acknowledged event through a crash.
    log.flush.interval.messages=1
{{- end }}
