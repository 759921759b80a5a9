{{ include "nodekeeper.account" . }}
{{ include "nodekeeper.nodeEvents" . }}
{{ include "nodekeeper.role" (dict "service" . "rules" (include "taint-preserver.clusterRules" .)) }}

{{- define "taint-preserver.clusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
{{- end }}
