{{ include "nodekeeper.account" . }}
{{ include "nodekeeper.nodeEvents" . }}
{{ include "nodekeeper.role" (dict "service" . "rules" (include "node-refresh.clusterRules" .)) }}

{{- define "node-refresh.clusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
{{- end }}
