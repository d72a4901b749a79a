{{- define "massloop.consoleContainer" -}}
{{- $name := include "massloop.name" . -}}
name: console
command: [massloop, console]
args:
- --server={{ $name }}-controller:7410
- --listen=0.0.0.0:7420
{{- if .Values.console.tlsSecret }}
- --tls-cert=/etc/massloop/tls/tls.crt
- --tls-key=/etc/massloop/tls/tls.key
{{- else }}
- --tls-cert=/etc/massloop/keys/console.tls
- --tls-key=/etc/massloop/keys/console.tls
{{- end }}
{{- include "massloop.trustFlags" . }}
env:
{{ include "massloop.fromSecret" (list "MASSLOOP_CONSOLE_SECRET" (print .Values.keys.prefix "-keys-console") "browser-secret") }}
ports:
- {name: https, containerPort: 7420}
startupProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
readinessProbe: {httpGet: {path: /readyz, port: https, scheme: HTTPS}, periodSeconds: 5, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
{{- end }}

{{- $part := dict "top" . "name" "console" }}
{{- $own := .Values.console }}
{{- $pod := dict
  "container" (include "massloop.consoleContainer" .)
  "image" .Values.images.light
  "annotations" (dict "checksum/trust" (toJson .Values.trust | sha256sum))
}}
{{- with $own.tlsSecret }}
{{- $secret := dict "secretName" . "defaultMode" 0440 }}
{{- $_ := set $pod "mounts" (list (dict "name" "tls" "path" "/etc/massloop/tls" "secret" $secret)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "massloop.metadata" $part | nindent 2 }}
spec:
  replicas: {{ int $own.replicas }}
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
  type: {{ ($own.service).type | default "ClusterIP" }}
  selector: {{- include "massloop.selector" $part | nindent 4 }}
  ports:
    - {name: https, port: 7420, targetPort: https}
