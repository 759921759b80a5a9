{{/* Unless it says otherwise, each template here takes a subchart's context. */}}

{{- define "nodekeeper.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodekeeper.labels" -}}
{{ include "nodekeeper.selectorLabels" . }}
app.kubernetes.io/part-of: nodekeeper
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object named after the service, in the release's namespace. */}}
{{- define "nodekeeper.metadata" -}}
metadata:
  name: {{ .Chart.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
{{- end }}

{{/* Takes a value. Gives "true" if a service would read it as true, else nothing. */}}
{{- define "nodekeeper.isTrue" -}}
{{- if has (toString . | lower) (list "true" "yes" "on" "1") }}true{{ end }}
{{- end }}
