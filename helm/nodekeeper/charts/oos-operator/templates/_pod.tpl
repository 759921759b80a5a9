{{/* What this service adds to the shared Deployment. */}}
{{- define "oos-operator.pod" -}}
metricsPort: 8080
{{- $ca := .Values.fence.ca }}
{{- if and $ca.secretName $ca.configMapName }}
  {{- fail "oos-operator.fence.ca takes secretName or configMapName, not both" }}
{{- end }}
{{- $hasCa := or $ca.secretName $ca.configMapName }}
{{- $hasFiles := or .Values.fence.secretName $hasCa }}
{{- $redfish := .Values.fence.redfish }}
{{- if or $hasFiles $redfish.secretName }}
config:
  {{- if $redfish.secretName }}
  fenceRedfishFile: /etc/bmc/{{ $redfish.key }}
  {{- end }}
  {{- if .Values.fence.secretName }}
  fenceTokenFile: /etc/fence/token
  {{- end }}
  {{- if $hasCa }}
  fenceCaFile: /etc/fence/ca.crt
  {{- end }}
volumeMounts:
  {{- if $redfish.secretName }}
  - {name: bmc, mountPath: /etc/bmc, readOnly: true}
  {{- end }}
  {{- if $hasFiles }}
  - {name: fence, mountPath: /etc/fence, readOnly: true}
  {{- end }}
volumes:
  {{- with $redfish.secretName }}
  - name: bmc
    secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
  {{- end }}
  {{- if $hasFiles }}
  - name: fence
    projected:
      defaultMode: 288 # 0440
      sources:
        {{- with .Values.fence.secretName }}
        - secret:
            name: {{ quote . }}
            items: [{key: token, path: token}]
        {{- end }}
        {{- with $hasCa }}
        - {{ ternary "configMap" "secret" (empty $ca.secretName) }}:
            name: {{ quote . }}
            items: [{key: {{ quote $ca.key }}, path: ca.crt}]
        {{- end }}
  {{- end }}
{{- end }}
{{- end }}
