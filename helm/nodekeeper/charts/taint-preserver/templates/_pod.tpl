{{/* What this service adds to the shared Deployment. */}}
{{- define "taint-preserver.pod" -}}
metricsPort: 8080
config:
  configmapNamespace: {{ .Release.Namespace | quote }}
{{- end }}
