{{/* What this service adds to the shared Deployment. */}}
{{- define "oos-operator.pod" -}}
metricsPort: 8080
{{- end }}
