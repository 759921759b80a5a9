{{/* The ServiceAccount, and its right to one Lease. */}}
{{- define "nodekeeper.account" }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "nodekeeper.metadata" . }}
{{- $lease := .Values.config.leaseName | default .Chart.Name }}
{{- $rule := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list $lease) "verbs" (list "get" "create" "update") }}
{{- $namespace := .Values.config.podNamespace | default .Release.Namespace }}
{{ include "nodekeeper.role" (dict "service" . "namespace" $namespace "purpose" "lease" "rules" (toYaml (list $rule))) }}
{{- end }}

{{/* Events about objects without a namespace go in `default`, and into the history's pages. */}}
{{- define "nodekeeper.nodeEvents" }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create" "patch") }}
{{ include "nodekeeper.role" (dict "service" . "namespace" "default" "purpose" "events" "rules" (toYaml (list $rule))) }}
{{- $rule = include "nodekeeper.historyRule" .Chart.Name | fromJson }}
{{- $namespace := .Values.config.podNamespace | default .Release.Namespace }}
{{ include "nodekeeper.role" (dict "service" . "namespace" $namespace "purpose" "history" "rules" (toYaml (list $rule))) }}
{{- end }}

{{/* Takes a writer's name. Gives the rule for the pages of its history, as JSON. */}}
{{- define "nodekeeper.historyRule" -}}
{{- $pages := list (print "nodekeeper-history-" .) }}
{{- range until 32 }}{{ $pages = append $pages (printf "%s-%d" (first $pages) .) }}{{ end }}
{{- dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" $pages "verbs" (list "get" "create" "patch") | toJson }}
{{- end }}

{{/* The right to see the pause. */}}
{{- define "nodekeeper.pause" }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list "nodekeeper-pause") "verbs" (list "get" "list" "watch") }}
{{- $namespace := .Values.config.podNamespace | default .Release.Namespace }}
{{ include "nodekeeper.role" (dict "service" . "namespace" $namespace "purpose" "pause" "rules" (toYaml (list $rule))) }}
{{- end }}

{{/*
A role and its binding to the service's account. Takes a dict: service (the subchart's context),
rules (YAML), purpose (ends the name), and namespace (without it, a ClusterRole).
*/}}
{{- define "nodekeeper.role" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := list .service.Release.Name .service.Chart.Name .purpose | compact | join "-" }}
{{- $metadata := dict "name" $name "labels" (include "nodekeeper.labels" .service | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - kind: ServiceAccount
    name: {{ .service.Chart.Name }}
    namespace: {{ .service.Release.Namespace | quote }}
{{- end }}
