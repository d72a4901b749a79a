{{- range $name := include "massloop.parts" . | splitList " " }}
{{- $part := dict "top" $ "name" $name }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "massloop.metadata" $part | nindent 2 }}
  {{- with (include "massloop.settings" $part | fromJson).serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
