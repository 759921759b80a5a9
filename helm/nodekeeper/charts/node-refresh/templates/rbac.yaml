{{ include "nodekeeper.account" . }}
{{ include "nodekeeper.nodeEvents" . }}
{{ include "nodekeeper.pause" . }}
{{ include "nodekeeper.role" (dict "service" . "rules" (include "node-refresh.clusterRules" .)) }}
{{ include "nodekeeper.role" (dict "service" . "purpose" "runs" "namespace" (.Values.config.podNamespace | default .Release.Namespace) "rules" (include "node-refresh.runRules" .)) }}
{{- if .Values.actions.job.enabled }}
{{ include "nodekeeper.role" (dict "service" . "purpose" "job" "namespace" (include "node-refresh.jobNamespace" .) "rules" (include "node-refresh.jobRules" .)) }}
{{- end }}
{{- if .Values.actions.delete.enabled }}
{{ include "nodekeeper.role" (dict "service" . "purpose" "delete" "rules" (include "node-refresh.deleteRules" .)) }}
{{- end }}
{{- if .Values.surge.enabled }}
{{ include "nodekeeper.role" (dict "service" . "purpose" "surge" "rules" (include "node-refresh.surgeRules" .)) }}
{{- end }}

{{- define "node-refresh.clusterRules" }}
- apiGroups: [stable.example.com]
  resources: [noderefreshes]
  verbs: [get, list, watch, patch]
- apiGroups: [stable.example.com]
  resources: [noderefreshes/status]
  verbs: [patch]
- apiGroups: [nodekeeper.io]
  resources: [nodemaintenances]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [nodekeeper.io]
  resources: [nodemaintenances/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get]
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get, list]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [get]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list]
# The room check must know which extended resources DRA backs.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets, deployments, replicasets, statefulsets]
  verbs: [get]
# A drain leaves alone the pod of a Job that has no retry left.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
# A pod that blocks a drain, or is evicted, gets an Event in its own namespace.
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- /* The upgrade converts this ConfigMap of an earlier release, and then deletes it. */}}
{{- define "node-refresh.runRules" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [node-refresh-runs]
  verbs: [get, delete]
{{- end }}

{{- define "node-refresh.jobRules" }}
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [get]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, patch, delete]
{{- end }}

{{- define "node-refresh.deleteRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [delete]
{{- end }}

{{- define "node-refresh.surgeRules" }}
- apiGroups: [apps]
  resources: [deployments]
  verbs: [patch]
{{- end }}
