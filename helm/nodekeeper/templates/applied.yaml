{{- /*
Helm can't create a CRD and an object of its kind in one pass. With --wait, it would also wait for
the reporter on a node that is down, and for the NodeRefresh to be healthy. So where Helm runs
hooks, a Job applies these two. Elsewhere they are plain manifests.
*/}}
{{- if hasKey .Subcharts "node-refresh" }}
{{- $objects := list }}
{{- if include "nodekeeper.hasReporter" . }}{{ $objects = append $objects (include "nodekeeper.reporter" . | fromYaml) }}{{ end }}
{{- if .Values.reboots.enabled }}{{ $objects = append $objects (include "nodekeeper.reboots" . | fromYaml) }}{{ end }}

{{- if not (include "nodekeeper.seesCluster" .) }}
{{- range $objects }}
---
{{ toYaml . }}
{{- end }}
{{- else }}
{{- $hook := dict "root" . "deployment" (include "nodekeeper.wiredDeployment" (dict "root" . "name" "node-refresh") | fromYaml) }}
{{- $program := list "python" "-m" "nodekeeper_common.service.chart_objects" }}

{{- $args := list }}
{{- $grants := dict }}
{{- range $objects }}
  {{- $reference := list (lower .kind) .metadata.namespace .metadata.name | compact | join "/" }}
  {{- include "nodekeeper.grant" (list $grants $reference "create" "patch") }}
  {{- if eq .kind "DaemonSet" }}
    {{- /* Helm deletes the account with the reporter, and the garbage collector does the rest.
    Some clusters let only those who may delete an object give it an owner. */}}
    {{- $_ := set .metadata "ownerReferences" (list (dict "apiVersion" "v1" "kind" "ServiceAccount" "name" .metadata.name)) }}
    {{- include "nodekeeper.grant" (list $grants (printf "serviceaccount/%s/%s" .metadata.namespace .metadata.name) "get") }}
    {{- include "nodekeeper.grant" (list $grants $reference "delete") }}
  {{- end }}
  {{- /* The kubelet would expand $(NAME). */}}
  {{- $args = append $args (print "--apply=" (toJson . | replace "$" "$$")) }}
{{- end }}
{{- if $args }}
  {{- include "nodekeeper.hookJob" (merge (dict "name" "node-refresh-apply" "when" "post-install,post-upgrade,post-rollback" "container" (dict "command" $program "args" $args) "grants" $grants) $hook) }}
{{- end }}

{{- /* It goes before its Job template does, so that no node is drained for a reboot that can't run. */}}
{{- if and (not .Values.reboots.enabled) (.Capabilities.APIVersions.Has "stable.example.com/v1alpha1/NodeRefresh") }}
  {{- $labels := dig "metadata" "labels" dict (lookup "stable.example.com/v1alpha1" "NodeRefresh" "" "reboots") }}
  {{- if and (eq (get $labels "app.kubernetes.io/instance") .Release.Name) (hasKey $labels "nodekeeper.io/keep") }}
    {{- $grants = dict }}
    {{- include "nodekeeper.grant" (list $grants "noderefresh/reboots" "delete") }}
    {{- include "nodekeeper.hookJob" (merge (dict "name" "node-refresh-end-reboots" "when" "pre-install,pre-upgrade" "container" (dict "command" $program "args" (list "--delete=noderefresh/reboots")) "grants" $grants) $hook) }}
  {{- end }}
{{- end }}
{{- end }}
{{- else if .Values.reboots.enabled }}
  {{- fail "reboots.enabled needs node-refresh.enabled" }}
{{- end }}
