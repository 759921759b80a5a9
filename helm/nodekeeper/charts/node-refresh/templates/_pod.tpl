{{- define "node-refresh.jobNamespace" -}}
{{- .Values.config.jobNamespace | default "nodekeeper-jobs" }}
{{- end }}

{{/* What this service adds to the shared Deployment. */}}
{{- define "node-refresh.pod" -}}
metricsPort: 8080
{{- if .Values.tolerateCordon }}
# On a lone node, only this pod can lift the cordon after a reboot. With two nodes, the toleration
# makes the spread count a cordoned one, so an evicted replica doesn't settle beside the other.
tolerations:
  - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
# The scheduler would otherwise choose the node that is being drained, since it is the emptiest.
preferredNodes:
  - weight: 100
    preference: {matchExpressions: [{key: nodekeeper.io/draining, operator: DoesNotExist}]}
{{- end }}
{{- $config := dict }}
{{- $sources := list }}
{{- range $server := list "prometheus" "alertmanager" }}
  {{- $values := get $.Values $server }}
  {{- with $values.secretName }}
    {{- $path := print $server "-token" }}
    {{- $_ := set $config (print $server "TokenFile") (print "/etc/servers/" $path) }}
    {{- $sources = append $sources (dict "secret" (dict "name" . "items" (list (dict "key" "token" "path" $path)))) }}
  {{- end }}
  {{- $ca := $values.ca }}
  {{- if and $ca.secretName $ca.configMapName }}
    {{- fail (printf "node-refresh.%s.ca takes secretName or configMapName, not both" $server) }}
  {{- end }}
  {{- with or $ca.secretName $ca.configMapName }}
    {{- $path := print $server "-ca.crt" }}
    {{- $_ := set $config (print $server "CaFile") (print "/etc/servers/" $path) }}
    {{- $sources = append $sources (dict (ternary "configMap" "secret" (empty $ca.secretName)) (dict "name" . "items" (list (dict "key" $ca.key "path" $path)))) }}
  {{- end }}
{{- end }}
{{- with $sources }}
config: {{ toJson $config }}
volumeMounts:
  - {name: servers, mountPath: /etc/servers, readOnly: true}
volumes:
  - name: servers
    projected:
      defaultMode: 288 # 0440
      sources: {{ toJson . }}
{{- end }}
{{- end }}
