{{- define "massloop.consoleContainer" -}}
{{- $name := include "massloop.name" . -}}
name: console
command: [massloop, console]
args:
- --server={{ $name }}-controller:7410
- --listen=0.0.0.0:7420
- --tls-cert=/etc/massloop/tls/tls.crt
- --tls-key=/etc/massloop/tls/tls.key
{{- include "massloop.trustFlags" . }}
env:
{{ include "massloop.fromSecret" (list "MASSLOOP_CONSOLE_SECRET" (.Values.console.secret | default (print $name "-console")) "MASSLOOP_CONSOLE_SECRET") }}
ports:
- {name: https, containerPort: 7420}
startupProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
readinessProbe: {httpGet: {path: /readyz, port: https, scheme: HTTPS}, periodSeconds: 5, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
{{- end }}

{{- $part := dict "top" . "name" "console" }}
{{- $own := .Values.console }}
{{- $tls := $own.tlsSecret | default (print (include "massloop.name" .) "-console-tls") }}
{{- $pod := dict
  "mounts" (list (dict "name" "tls" "path" "/etc/massloop/tls" "secret" (dict "secretName" $tls "defaultMode" 0440)))
  "container" (include "massloop.consoleContainer" .)
  "image" .Values.images.light
  "annotations" (dict "checksum/trust" (toJson .Values.trust | sha256sum))
}}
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
{{- if not $own.secret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "massloop.metadata" $part | nindent 2 }}
data:
  MASSLOOP_CONSOLE_SECRET: {{ include "massloop.generated" (merge (dict "key" "MASSLOOP_CONSOLE_SECRET") $part) | b64enc }}
{{- end }}
{{- if not $own.tlsSecret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "massloop.metadata" (merge (dict "suffix" "console-tls") $part) | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- with (lookup "v1" "Secret" .Release.Namespace $tls).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $host := printf "%s-console.%s.svc" (include "massloop.name" .) .Release.Namespace }}
  {{- $pair := genSelfSignedCert "massloop console" (list "127.0.0.1") (list "localhost" $host) 3650 }}
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
  {{- end }}
{{- end }}
