{{- /*
With one node, an evicted replica has nowhere to go, and a budget would refuse the second eviction
for ever. So a service gets one only if its replacement is known to have a place.
*/}}
{{- $asked := toString .Values.disruptionBudgets.enabled }}
{{- $startup := include "nodekeeper.taintKey" . }}
{{- $nodes := list }}
{{- if eq $asked "auto" }}
  {{- range (lookup "v1" "Node" "" "").items }}
    {{- /* Kubernetes' own taints and the startup taint pass, so they don't count against a node. */}}
    {{- $open := true }}
    {{- range .spec.taints }}
      {{- if not (or (hasPrefix "node.kubernetes.io/" .key) (eq .key $startup) (eq .effect "PreferNoSchedule")) }}{{ $open = false }}{{ end }}
    {{- end }}
    {{- if $open }}{{ $nodes = append $nodes (.metadata.labels | default dict) }}{{ end }}
  {{- end }}
{{- end }}
{{- range $service := omit .Subcharts "library" }}
{{- $selector := include "nodekeeper.overlay" (list $.Values.global.nodeSelector .Values.nodeSelector) | fromJson }}
{{- $places := 0 }}
{{- range $labels := $nodes }}
  {{- $fits := true }}
  {{- range $key, $value := $selector }}{{ if ne (get $labels $key) $value }}{{ $fits = false }}{{ end }}{{ end }}
  {{- if $fits }}{{ $places = add1 $places }}{{ end }}
{{- end }}
{{- if or (eq $asked "true") (and (eq $asked "auto") (or .Values.tolerateCordon (gt $places 1))) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "nodekeeper.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "nodekeeper.selectorLabels" . | nindent 6 }}
{{- end }}
{{- end }}
