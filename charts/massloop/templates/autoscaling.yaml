{{- with .Values.executor.autoscaling }}
{{- if .enabled }}
{{- $name := include "massloop.name" $ }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "massloop.metadata" (dict "top" $ "name" "executor") | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}-executor}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  cooldownPeriod: {{ int .scaleDownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ int .scaleDownSeconds }}}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ toJson .prometheus }}
        # `max`, since every controller reports the same work.
        query: max(massloop_pending_work{service="executor",namespace="{{ $.Release.Namespace }}",pod=~"{{ $name }}-controller-.*"})
        threshold: "{{ int $.Values.executor.slots }}"
        # With no reading, keep the executors that there are.
        ignoreNullValues: "false"
      {{- with .authentication }}
        authModes: bearer
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
{{- end }}
