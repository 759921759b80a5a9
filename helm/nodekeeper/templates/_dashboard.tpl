{{/* Grafana's JSON, laid out two panels to a row from files/dashboard.yaml. */}}
{{- define "nodekeeper.dashboard" -}}
{{- $jobs := omit .Subcharts "library" | keys | sortAlpha | join "|" }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- range $index, $panel := .Files.Get "files/dashboard.yaml" | fromYamlArray }}
  {{- $target := dict "refId" "A" "expr" (replace "SERVICES" $jobs .expr) "legendFormat" .legend }}
  {{- $place := dict "w" 12 "h" 8 "x" (mul 12 (mod $index 2)) "y" (mul 8 (div $index 2)) }}
  {{- $format := dict "defaults" (dict "unit" (.unit | default "short")) "overrides" list }}
  {{- $panels = append $panels (dict "id" (add1 $index) "type" "timeseries" "title" .title "datasource" $source "gridPos" $place "fieldConfig" $format "targets" (list $target)) }}
{{- end }}
{{- $variables := dict "list" (list (dict "name" "datasource" "type" "datasource" "query" "prometheus")) }}
{{- dict "uid" "nodekeeper" "title" "Nodekeeper" "schemaVersion" 39 "time" (dict "from" "now-6h" "to" "now") "templating" $variables "panels" $panels | toJson }}
{{- end }}
