{{ include "nodekeeper.account" . }}
{{ include "nodekeeper.nodeEvents" . }}
{{ include "nodekeeper.role" (dict "service" . "rules" (include "taint-preserver.clusterRules" .)) }}
{{- $namespace := .Values.config.configmapNamespace | default .Release.Namespace }}
{{ include "nodekeeper.role" (dict "service" . "namespace" $namespace "purpose" "records" "rules" (include "taint-preserver.recordRules" .)) }}

{{- define "taint-preserver.clusterRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
{{- end }}

{{/* RBAC has no name prefixes. Events here are about records whose node is gone. */}}
{{- define "taint-preserver.recordRules" }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- end }}
