{{- if .Values.training.admissionPolicy }}
{{- $name := include "massloop.name" . }}
{{- $template := (include "massloop.trainingJob" . | fromYaml).spec.template }}
{{- $secrets := list }}
{{- range (first $template.spec.containers).env }}
{{- with (.valueFrom).secretKeyRef }}{{ $secrets = append $secrets .name }}{{ end }}
{{- end }}
{{- $claims := list }}
{{- range $template.spec.volumes }}
{{- with .secret }}{{ $secrets = append $secrets .secretName }}{{ end }}
{{- with .persistentVolumeClaim }}{{ $claims = append $claims .claimName }}{{ end }}
{{- end }}
{{- $policy := printf "%s.%s-training" .Release.Namespace $name }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}}
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
  matchConditions:
    - name: by-the-trainer
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}-trainer"
  variables:
    - {name: pod, expression: object.spec.template.spec}
    - {name: containers, expression: "variables.pod.containers + variables.pod.?initContainers.orValue([])"}
    - {name: secrets, expression: {{ uniq $secrets | toJson | toJson }}}
    - {name: claims, expression: {{ toJson $claims | toJson }}}
  validations:
    - expression: variables.pod.?serviceAccountName.orValue("") == "{{ $name }}-training"
      message: a training Job must use the account {{ $name }}-training
    - expression: object.spec.template.metadata.?labels["app.kubernetes.io/component"].orValue("") == "training"
        && object.spec.template.metadata.?labels["app.kubernetes.io/name"].orValue("") == "massloop"
        && object.spec.template.metadata.?labels["app.kubernetes.io/instance"].orValue("") == "{{ .Release.Name }}"
      message: a training Job must keep the labels that put it under its NetworkPolicy
    - expression: >-
        variables.containers.all(c, !has(c.envFrom) && c.?env.orValue([]).all(e,
          !e.?valueFrom.secretKeyRef.hasValue() || e.valueFrom.secretKeyRef.name in variables.secrets))
      message: a training Job may read only the Secrets of its template
    - expression: >-
        variables.pod.?volumes.orValue([]).all(v, has(v.emptyDir) || has(v.configMap)
          || has(v.secret) && v.secret.secretName in variables.secrets
          || has(v.persistentVolumeClaim) && v.persistentVolumeClaim.claimName in variables.claims)
      message: a training Job may mount only empty folders, ConfigMaps, and the Secrets and claims of its template
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
{{- end }}
