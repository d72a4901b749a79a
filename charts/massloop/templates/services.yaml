{{- define "massloop.serviceContainer" -}}
{{- $own := index .top.Values .name }}
{{- $name := include "massloop.name" .top -}}
name: {{ .name }}
command: [massloop, serve, {{ .name }}]
args:
- --listen=0.0.0.0:7410
- --metrics=0.0.0.0:9410
- --drain-seconds={{ int $own.drainSeconds }}
{{- with $own.slots }}
- --slots={{ int . }}
{{- end }}
{{- if eq .name "controller" }}
{{- range include "massloop.services" . | splitList " " | rest }}
- --replica=dns:{{ $name }}-{{ . }}:7410
{{- end }}
{{- include "massloop.trustFlags" .top }}
# Time for the Service to stop sending clients here.
lifecycle: {preStop: {sleep: {seconds: 3}}}
{{- end }}
{{- if eq .name "trainer" }}
env: [{name: MASSLOOP_TRAINING_JOB, value: /etc/massloop/training/job.yaml}]
{{- end }}
ports:
- {name: grpc, containerPort: 7410}
- {name: metrics, containerPort: 9410}
startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 450}
readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
{{- end }}

{{- range $service := include "massloop.services" . | splitList " " }}
{{- $part := dict "top" $ "name" $service }}
{{- $own := index $.Values $service }}
{{- $needs := include "massloop.needs" $part | splitList " " }}
{{- $pod := dict
  "container" (include "massloop.serviceContainer" $part)
  "image" (ternary $.Values.images.train $.Values.images.light (has "weights" $needs))
  "graceSeconds" (add $own.drainSeconds 20)
}}
{{- if has "trust" $needs }}
{{- $_ := set $pod "annotations" (dict "checksum/trust" (toJson $.Values.trust | sha256sum)) }}
{{- end }}
{{- if has "pods" $needs }}
{{- $_ := set $pod "annotations" (dict "checksum/sandbox" (include "massloop.sandboxPod" $ | sha256sum)) }}
{{- end }}
{{- if eq $service "trainer" }}
{{- $map := dict "name" (print (include "massloop.name" $) "-training") }}
{{- $_ := set $pod "mounts" (list (dict "name" "training" "path" "/etc/massloop/training" "configMap" $map)) }}
{{- $_ := set $pod "annotations" (dict "checksum/training" (include "massloop.trainingJob" $ | sha256sum)) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "massloop.metadata" $part | nindent 2 }}
spec:
  {{- if not ($own.autoscaling).enabled }}
  replicas: {{ int $own.replicas }}
  {{- end }}
  strategy: {rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}}
  progressDeadlineSeconds: 1200
  selector:
    matchLabels: {{- include "massloop.selector" $part | nindent 6 }}
  template: {{- include "massloop.pod" (merge $pod $part) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "massloop.metadata" $part | nindent 2 }}
  {{- with ($own.service).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if eq $service "controller" }}
  type: {{ ($own.service).type | default "ClusterIP" }}
  {{- else }}
  clusterIP: None
  # A pod that is draining must stay known to the controller, which asks each pod for its state.
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "massloop.selector" $part | nindent 4 }}
  ports:
    - {name: grpc, port: 7410, targetPort: grpc}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "massloop.metadata" (dict "top" . "suffix" "trust") | nindent 2 }}
data:
  {{- range $name, $key := .Values.trust }}
  {{ $name }}.pub: {{ toJson $key }}
  {{- end }}
