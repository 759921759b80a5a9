{{/* What this service adds to the shared Deployment. */}}
{{- define "oos-operator.pod" -}}
metricsPort: 8080
{{- $ca := .Values.fence.ca }}
{{- if and $ca.secretName $ca.configMapName }}
  {{- fail "oos-operator.fence.ca takes secretName or configMapName, not both" }}
{{- end }}
{{- $hasCa := or $ca.secretName $ca.configMapName }}
{{- if or .Values.fence.secretName $hasCa }}
config:
  {{- if .Values.fence.secretName }}
  fenceTokenFile: /etc/fence/token
  {{- end }}
  {{- if $hasCa }}
  fenceCaFile: /etc/fence/ca.crt
  {{- end }}
volumeMounts:
  - {name: fence, mountPath: /etc/fence, readOnly: true}
volumes:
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
