{{/* Takes a dict: root and setting. Gives the one value that any node controller's config names. */}}
{{- define "nodekeeper.sharedSetting" -}}
{{- $values := list }}
{{- range $name := list "ds-taint-manager" "taint-preserver" "oos-operator" "node-refresh" }}
  {{- $values = append $values (dig "config" $.setting "" (get $.root.Values $name) | join ",") }}
{{- end }}
{{- $values = compact $values | uniq }}
{{- if gt (len $values) 1 }}
  {{- fail (printf "config.%s differs between services (%s): set it on ds-taint-manager alone" .setting (join "; " $values)) }}
{{- end }}
{{- first $values | default "" }}
{{- end }}

{{/* Gives, as a JSON list, the namespaces in which the services keep their ConfigMaps. */}}
{{- define "nodekeeper.namespaces" -}}
{{- $found := list .Release.Namespace }}
{{- range $service := omit .Subcharts "library" }}
  {{- $found = concat $found (values (pick $service.Values.config "podNamespace" "configmapNamespace")) }}
{{- end }}
{{- compact $found | uniq | sortAlpha | toJson }}
{{- end }}

{{/* The one startup taint of the release. */}}
{{- define "nodekeeper.taintKey" -}}
{{- include "nodekeeper.sharedSetting" (dict "root" . "setting" "taintKey") | default "node.vanstee.github.io/daemonset-not-ready" }}
{{- end }}

{{/* Whether the gate waits for the restore: only for a preserver that will really mark nodes. */}}
{{- define "nodekeeper.waitForRestore" -}}
{{- $preserver := get .Values "taint-preserver" }}
{{- $works := and $preserver.enabled (gt (int $preserver.replicas) 0) (not (include "nodekeeper.isTrue" (dig "config" "dryRun" false $preserver))) }}
{{- $asked := dig "config" "waitForRestore" "" (get .Values "ds-taint-manager") | toString }}
{{- if and (include "nodekeeper.isTrue" $asked) (not $works) }}
  {{- fail "ds-taint-manager.config.waitForRestore needs taint-preserver enabled, with a replica and without dryRun; otherwise no node would ever open" }}
{{- end }}
{{- $asked | default $works }}
{{- end }}

{{/* Takes a dict: root (this chart's context) and name. Gives that service's Deployment. */}}
{{- define "nodekeeper.wiredDeployment" }}
{{- $taintKey := include "nodekeeper.taintKey" .root }}
{{- $wiring := dict }}
{{- if ne .name "myapp-operator" }}
  {{- $_ := set $wiring "taintKey" $taintKey }}
  {{- range $setting := list "temporaryTaints" "lastingTaints" }}
    {{- $_ := set $wiring $setting (include "nodekeeper.sharedSetting" (dict "root" $.root "setting" $setting)) }}
  {{- end }}
{{- end }}
{{- if eq .name "ds-taint-manager" }}
  {{- $_ := set $wiring "waitForRestore" (include "nodekeeper.waitForRestore" .root) }}
{{- end }}
{{- include "nodekeeper.deployment" (dict "root" .root "service" (get .root.Subcharts .name) "wiring" $wiring "taintKey" $taintKey) }}
{{- end }}
