{{- /* Templates, not a crds/ folder, which Helm never upgrades. */}}
{{- if .Values.crds.enabled }}
{{- $kept := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- /* In the same wave as its CRD, Argo CD fails to apply the NodeRefresh of `reboots`. */}}
{{- $_ := set $kept "argocd.argoproj.io/sync-wave" "-1" }}
{{- range $service := .Subcharts }}
{{- with $crd := $service.Files.Get "crd.yaml" | fromYaml }}
{{- $all := list $crd }}
{{- with $service.Files.Get "maintenance-crd.yaml" | fromYaml }}
  {{- $all = append $all . }}
  {{- $theirs := (first $crd.spec.versions).schema.openAPIV3Schema.properties }}
  {{- range $part, $schema := (first .spec.versions).schema.openAPIV3Schema.properties }}
    {{- range $name, $own := $schema.properties }}
      {{- if $own.like }}
        {{- $layers := list (get (get $theirs $part).properties $name) (omit $own "like") }}
        {{- $_ := set $schema.properties $name (include "nodekeeper.overlay" $layers | fromJson) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $all }}
---
{{ merge . (dict "metadata" (dict "annotations" $kept "labels" (dict "nodekeeper.io/keep" "true"))) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
