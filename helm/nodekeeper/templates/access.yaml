{{- if .Values.access.enabled }}
{{- $rules := .Files.Get "files/access.yaml" | fromYaml }}
{{- $history := include "nodekeeper.historyRule" "nodekeeper" | fromJson }}
{{- $_ := set $rules.operator "cluster" (concat $rules.viewer.cluster $rules.operator.cluster) }}
{{- $_ := set $rules.operator "namespace" (concat $rules.viewer.namespace $rules.operator.namespace (list $history)) }}
{{- range $who, $may := $rules }}
{{- $name := print "nodekeeper-" $who }}
{{- $labels := dict "app.kubernetes.io/name" $name "app.kubernetes.io/part-of" "nodekeeper" "app.kubernetes.io/instance" $.Release.Name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ dict "name" $name "labels" $labels | toJson }}
rules: {{- toYaml $may.cluster | nindent 2 }}
{{- range include "nodekeeper.namespaces" $ | fromJsonArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ dict "name" $name "namespace" . "labels" $labels | toJson }}
rules: {{- toYaml $may.namespace | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
