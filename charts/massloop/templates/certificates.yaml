{{- with .Values.keys.caSecret }}
{{- $name := include "massloop.name" $ }}
# Of this namespace alone: whoever gets the controller's certificate can hand out work.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "massloop.metadata" (dict "top" $) | nindent 2 }}
spec:
  ca: {secretName: {{ quote . }}}
{{- range include "massloop.services" $ | splitList " " }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "massloop.metadata" (dict "top" $ "name" .) | nindent 2 }}
spec:
  secretName: {{ $name }}-tls-{{ . }}
  issuerRef: {kind: Issuer, name: {{ $name }}}
  commonName: {{ . }}.massloop.internal
  {{- if eq . "controller" }}
  dnsNames: [controller.massloop.internal]
  usages: [digital signature, server auth, client auth]
  {{- else }}
  dnsNames: [{{ . }}.massloop.internal, replica.massloop.internal]
  usages: [digital signature, server auth]
  {{- end }}
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  additionalOutputFormats: [{type: CombinedPEM}]
  duration: 2160h
  # Well before the 30 days at which a service warns.
  renewBefore: 1080h
{{- end }}
{{- end }}
