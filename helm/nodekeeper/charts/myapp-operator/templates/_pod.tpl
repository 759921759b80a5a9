{{/* What this service adds to the shared Deployment. */}}
{{- define "myapp-operator.pod" -}}
{{- $webhook := include "myapp-operator.webhook" . | fromYaml }}
{{- $metricsPort := .Values.metricsPort | default 8080 | int }}
{{- $webhookPort := .Values.webhook.port | default 8443 | int }}
{{- if eq $metricsPort $webhookPort }}{{ fail "myapp-operator.metricsPort and webhook.port must differ" }}{{ end }}
metricsPort: {{ $metricsPort }}
hostNetwork: {{ .Values.hostNetwork | default false }}
args: ["--metrics-addr=:{{ $metricsPort }}", "--webhook-addr=:{{ $webhookPort }}"]
{{- if $webhook.enabled }}
readinessPath: /readyz/webhooks
secrets:
  {{- if $webhook.keepsSecret }}
  - {{ .Values.config.podNamespace | default .Release.Namespace }}/{{ $webhook.secret }}
  {{- else if .Values.webhook.certManager.enabled }}
  {{- /* cert-manager leaves a Certificate's Secret behind. */}}
  - {{ .Release.Namespace }}/{{ $webhook.secret }}
  {{- if not .Values.webhook.certManager.issuerRef }}
  - {{ .Release.Namespace }}/{{ $webhook.service }}-ca
  {{- end }}
  {{- end }}
ports:
  - {name: webhook, containerPort: {{ $webhookPort }}}
# Keeps answering until the pod has left the Service. Kubernetes 1.29 has no sleep action yet.
lifecycle:
  preStop:
    exec: {command: [sleep, "5"]}
config:
  webhookEnabled: true
  {{- if ne (.Values.config.podNamespace | default .Release.Namespace) .Release.Namespace }}
  {{- if not (contains $webhook.host (toString (.Values.config.webhookHosts | default $webhook.host))) }}
    {{- fail (printf "myapp-operator.config.podNamespace is not the Service's namespace, so config.webhookHosts must include %s" $webhook.host) }}
  {{- end }}
  webhookHosts: {{ $webhook.host | quote }}
  {{- end }}
{{- if $webhook.mountsSecret }}
  tlsCertFile: /etc/myapp-operator/tls/tls.crt
  tlsKeyFile: /etc/myapp-operator/tls/tls.key
volumeMounts:
  - {name: tls, mountPath: /etc/myapp-operator/tls, readOnly: true}
volumes:
  - name: tls
    secret: {secretName: {{ $webhook.secret | quote }}, defaultMode: 288}
{{- end }}
{{- end }}
{{- end }}
