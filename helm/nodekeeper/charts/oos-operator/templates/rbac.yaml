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
# To see what a node holds before its machine is powered off or on.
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
