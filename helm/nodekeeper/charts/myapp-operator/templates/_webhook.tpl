{{/* The webhook settings that the templates need, with the service's defaults, as YAML. */}}
{{- define "myapp-operator.webhook" -}}
{{- $config := .Values.config }}
{{- $values := .Values.webhook }}
{{- $switch := dig "webhookEnabled" "" $config | toString | default "true" }}
{{- $mounted := or $values.certManager.enabled $values.existingSecret }}
{{- $service := $config.webhookService | default "myapp-webhook" }}
enabled: {{ not (empty (include "nodekeeper.isTrue" $switch)) }}
mountsSecret: {{ $mounted }}
keepsSecret: {{ not (or $mounted $config.tlsCertFile) }}
secret: {{ $config.webhookSecret | default "myapp-webhook-certs" | quote }}
service: {{ $service | quote }}
host: {{ printf "%s.%s.svc" $service .Release.Namespace | quote }}
validating: {{ $config.validatingWebhook | default "myapp-validator" | quote }}
mutating: {{ $config.mutatingWebhook | default "myapp-mutator" | quote }}
{{- end }}

{{/* Takes a field of `metadata`. Gives CEL for whether an update leaves it as it was. */}}
{{- define "myapp-operator.unchanged" -}}
(has(object.metadata.{{ . }}) ? has(oldObject.metadata.{{ . }}) && object.metadata.{{ . }} == oldObject.metadata.{{ . }} : !has(oldObject.metadata.{{ . }}))
{{- end }}
