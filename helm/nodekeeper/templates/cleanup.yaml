{{- /*
`helm template | kubectl apply` would start hooks at once, so by default they are rendered only
when Helm can see the cluster. A service that an upgrade switches off has no values any more: its
Job is made from the Deployment that is about to go.
*/}}
{{- $mode := .Values.cleanup.hooks }}
{{- if or (eq $mode "always") (and (eq $mode "auto") (include "nodekeeper.seesCluster" .)) }}
{{- range $name, $rules := .Files.Get "files/cleanup-rules.yaml" | fromYaml }}
{{- $hook := dict "root" $ "name" $name "rules" $rules }}
{{- if hasKey $.Subcharts $name }}
  {{- $deployment := include "nodekeeper.wiredDeployment" (dict "root" $ "name" $name) | fromYaml }}
  {{- include "nodekeeper.cleanupHook" (merge (dict "when" "post-delete" "deployment" $deployment) $hook) }}
{{- else }}
  {{- $deployment := lookup "apps/v1" "Deployment" $.Release.Namespace $name }}
  {{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $deployment) $.Release.Name }}
    {{- include "nodekeeper.cleanupHook" (merge (dict "when" "post-upgrade" "deployment" $deployment) $hook) }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
