{{- $own := .Values.monitoring | default dict }}
{{- $all := dict "top" . "labels" $own.labels }}
{{- if $own.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "massloop.metadata" $all | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "massloop.selector" $all | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
    # vLLM's own metrics.
    - {port: http, interval: 15s}
{{- end }}
{{- if $own.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "massloop.metadata" $all | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $own.dashboard }}
{{- $labels := merge (dict) ($own.labels | default dict) (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "massloop.metadata" (dict "top" . "suffix" "dashboard" "labels" $labels) | nindent 2 }}
data:
  massloop.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
