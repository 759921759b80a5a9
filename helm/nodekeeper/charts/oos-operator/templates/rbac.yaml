{{ include "nodekeeper.account" . }}
{{ include "nodekeeper.nodeEvents" . }}
{{ include "nodekeeper.pause" . }}
{{ include "nodekeeper.role" (dict "service" . "rules" (include "oos-operator.clusterRules" .)) }}
{{ include "nodekeeper.role" (dict "service" . "namespace" "kube-node-lease" "purpose" "heartbeats" "rules" (include "oos-operator.heartbeatRules" .)) }}
{{- $namespace := .Values.config.podNamespace | default .Release.Namespace }}
{{ include "nodekeeper.role" (dict "service" . "namespace" $namespace "purpose" "outages" "rules" (include "oos-operator.outageRules" .)) }}

{{- define "oos-operator.clusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
# A machine in maintenance is not powered off or on.
- apiGroups: [nodekeeper.io]
  resources: [nodemaintenances]
  verbs: [list, watch]
# To see whether a node has anything to fail over.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list]
{{- end }}

{{- define "oos-operator.heartbeatRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get]
{{- end }}

{{- define "oos-operator.outageRules" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [oos-operator-outages, oos-operator-bmcs]
  verbs: [list, watch, create, patch]
{{- end }}
