{{- /* Templates, not a crds/ folder, which Helm never upgrades. */}}
{{- if .Values.crds.enabled }}
{{- range $service := .Subcharts }}
{{- with $service.Files.Get "crd.yaml" | fromYaml }}
{{- $kept := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
---
{{ merge . (dict "metadata" (dict "annotations" $kept)) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
