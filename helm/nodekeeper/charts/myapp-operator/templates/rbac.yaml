{{ include "nodekeeper.account" . }}
{{ include "nodekeeper.nodeEvents" . }}
{{ include "nodekeeper.role" (dict "service" . "rules" (include "myapp-operator.clusterRules" .)) }}

{{- define "myapp-operator.clusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
{{- end }}
