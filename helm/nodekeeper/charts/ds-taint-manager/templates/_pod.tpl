{{/* What this service adds to the shared Deployment. */}}
{{- define "ds-taint-manager.pod" -}}
metricsPort: 9090
{{- end }}
