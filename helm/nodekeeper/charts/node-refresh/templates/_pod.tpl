{{/* What this service adds to the shared Deployment. */}}
{{- define "node-refresh.pod" -}}
metricsPort: 8080
{{- end }}
