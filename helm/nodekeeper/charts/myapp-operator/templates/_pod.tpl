{{/* What this service adds to the shared Deployment. */}}
{{- define "myapp-operator.pod" -}}
metricsPort: 8080
{{- end }}
