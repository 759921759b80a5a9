{{/* Takes a dict: name (the service's), image (its values), and root (any chart's context). */}}
{{- define "nodekeeper.image" -}}
{{- $global := .root.Values.global }}
{{- $repository := .image.repository | default (printf "%s/%s" $global.imageRegistry .name) }}
{{- $tag := .image.tag | default $global.imageTag | default .root.Chart.AppVersion }}
{{- printf "%s:%s" $repository (include "nodekeeper.text" $tag) }}
{{- end }}

{{/* Takes a value. Gives it as typed: Go would print a million as 1e+06. */}}
{{- define "nodekeeper.text" -}}
{{- ternary . (toJson .) (kindIs "string" .) }}
{{- end }}

{{/* Takes a dict of camel-case settings. Gives them as a list of environment variables. */}}
{{- define "nodekeeper.env" -}}
{{- range $setting, $value := . }}
{{- if kindIs "map" $value }}
  {{- $pairs := list }}
  {{- range $key, $text := $value }}{{ $pairs = append $pairs (printf "%s=%s" $key (include "nodekeeper.text" $text)) }}{{ end }}
  {{- $value = $pairs }}
{{- end }}
{{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ end }}
{{- $value = include "nodekeeper.text" $value }}
{{- if not (has $value (list "" "null")) }}
- name: {{ regexReplaceAll "[A-Z]" $setting "_${0}" | upper }}
  {{- /* The kubelet would expand $(NAME). */}}
  value: {{ $value | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* The `restricted` Pod Security profile. */}}
{{- define "nodekeeper.podSecurity" -}}
runAsNonRoot: true
runAsUser: 1001
runAsGroup: 1001
fsGroup: 1001
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "nodekeeper.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}
