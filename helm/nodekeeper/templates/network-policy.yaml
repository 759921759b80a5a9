{{- if .Values.networkPolicy.enabled }}
{{- range $name, $service := omit .Subcharts "library" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "nodekeeper.metadata" $service }}
spec:
  podSelector:
    matchLabels: {{- include "nodekeeper.selectorLabels" $service | nindent 6 }}
  # Ingress only: no portable rule can name the API server as a destination.
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      from: {{ $.Values.networkPolicy.metricsFrom | default (list (dict "namespaceSelector" dict)) | toJson }}
    {{- range (include (printf "%s.pod" $name) $service | fromYaml).ports }}
    - ports: [{port: {{ .name }}}]
    {{- end }}
{{- end }}
{{- end }}
