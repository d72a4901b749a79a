{{/*
Commands run in a namespace of their own. Whoever can make a pod can mount its namespace's Secrets,
and the services' keys are not there.
*/}}
{{- with $namespace := include "massloop.sandboxNamespace" . }}
{{- $own := $.Values.sandbox.pods }}
{{- $name := include "massloop.name" $ }}
{{- $metadata := include "massloop.sandboxMetadata" (dict "top" $) }}
{{- $users := include "massloop.sandboxUsers" $ | splitList " " }}
{{- if not $own.namespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "massloop.selector" (dict "top" $) | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ ternary "restricted" "baseline" (not (not $own.restricted)) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "massloop.metadata" (dict "top" $ "name" "sandbox") | nindent 2 }}
data:
  pod.yaml: | {{- include "massloop.sandboxPod" $ | fromYaml | toYaml | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
automountServiceAccountToken: false
---
# Neither exec nor logs, so that no service can look into another's pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-sandbox}
subjects:
  {{- range $users }}
  - {kind: ServiceAccount, name: {{ $name }}-{{ . }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
---
# For every pod there, whatever its labels, and even without networkPolicy.enabled.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- $metadata | nindent 2 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  {{- $rule := include "massloop.rule" (list $ "from" $users 7430) | fromJson }}
  {{- $_ := set (first $rule.from) "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" $.Release.Namespace)) }}
  ingress: [{{ toJson $rule }}]
  egress: []
{{- if eq (toString $.Values.sandbox.network) "true" }}
{{- $egress := $.Values.networkPolicy.egress | default dict }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "massloop.sandboxMetadata" (dict "top" $ "suffix" "sandbox-network") | nindent 2 }}
spec:
  podSelector: {matchLabels: {massloop.io/network: "true"}}
  policyTypes: [Egress]
  egress: {{- concat ($egress.dns | default list) ($egress.sandbox | default list) | default list | toYaml | nindent 4 }}
{{- end }}
{{- if $own.admissionPolicy }}
{{- $policy := printf "%s.%s-sandbox" $.Release.Namespace $name }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote $namespace }}}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  variables:
    - {name: containers, expression: "object.spec.containers + object.spec.?initContainers.orValue([])"}
  validations:
    - expression: >-
        object.spec.?volumes.orValue([]).all(v, has(v.emptyDir) || has(v.configMap) || has(v.persistentVolumeClaim))
      message: a sandbox pod may mount only empty folders, ConfigMaps and claims
    - expression: >-
        variables.containers.all(c, !has(c.envFrom) && c.?env.orValue([]).all(e, !e.?valueFrom.secretKeyRef.hasValue()))
      message: a sandbox pod may read no Secret
    - expression: "!has(object.spec.nodeName)"
      message: a sandbox pod may not choose its node
    {{- with $own.runtimeClassName }}
    - expression: object.spec.?runtimeClassName.orValue("") == "{{ . }}"
      message: a sandbox pod must use the runtime class {{ . }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
{{- end }}
{{- end }}
