{{ include "nodekeeper.account" . }}
{{ include "nodekeeper.nodeEvents" . }}
{{ include "nodekeeper.role" (dict "service" . "rules" (include "oos-operator.clusterRules" .)) }}

{{- define "oos-operator.clusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
{{- end }}
