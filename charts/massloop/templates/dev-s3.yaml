{{/* Only the S3 port asks for credentials, so SeaweedFS's other ports stay on loopback. */}}
{{- define "massloop.seaweed" -}}
name: s3
command:
- sh
- -c
- |
  shell() { echo "$1" | weed shell -master=127.0.0.1:9333 2>&1; }
  (
    for bucket in artifacts sealed; do
      until shell s3.bucket.list | grep -qw $bucket; do
        shell "s3.bucket.create -name $bucket" | grep created || sleep 1
      done
    done
    touch /tmp/buckets
  ) &
  exec weed server -dir=/data -ip=127.0.0.1 -master.peers=none -master.volumeSizeLimitMB=256 \
    -volume.max=0 -volume.preStopSeconds=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 \
    -s3.port.iceberg=0 -s3.config=/config/s3.json
ports: [{name: s3, containerPort: 8333}]
startupProbe: {exec: {command: [test, -e, /tmp/buckets]}, periodSeconds: 2, failureThreshold: 150}
readinessProbe: {tcpSocket: {port: s3}, periodSeconds: 5}
{{- end }}

{{- if .Values.s3.dev.enabled }}
{{- $part := dict "top" . "name" "s3" }}
{{- $store := dict
  "port" 8333
  "config" (dict "secret" (dict "secretName" (print (include "massloop.name" .) "-s3")))
  "container" (include "massloop.seaweed" .)
}}
{{ include "massloop.devStore" (merge $store $part) }}
{{- $identities := list }}
{{- range $user, $actions := dict
  "artifacts" (list "Read:artifacts" "List:artifacts" "Write:artifacts")
  "reader" (list "Read:artifacts" "List:artifacts")
  "sealed" (list "Read:sealed" "List:sealed" "Write:sealed")
}}
{{- $key := include "massloop.generated" (dict "top" $ "name" (print "s3-" $user) "key" "AWS_SECRET_ACCESS_KEY") }}
{{- $identities = append $identities (dict "name" $user "actions" $actions "credentials" (list (dict "accessKey" $user "secretKey" $key))) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "massloop.metadata" (merge (dict "suffix" (print "s3-" $user)) $part) | nindent 2 }}
data:
  AWS_ACCESS_KEY_ID: {{ b64enc $user }}
  AWS_SECRET_ACCESS_KEY: {{ b64enc $key }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "massloop.metadata" $part | nindent 2 }}
data:
  s3.json: {{ dict "identities" $identities | toJson | b64enc }}
{{- end }}
