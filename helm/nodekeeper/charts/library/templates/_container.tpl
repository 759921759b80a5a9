{{/* Takes a dict: name (the service's), image (its values), and root (any chart's context). */}}
{{- define "nodekeeper.image" -}}
{{- $global := .root.Values.global }}
{{- $repository := .image.repository | default (printf "%s/%s" $global.imageRegistry .name) }}
{{- printf "%s:%v" $repository (.image.tag | default $global.imageTag | default .root.Chart.AppVersion) }}
{{- end }}

{{/* Takes a dict of camel-case settings. Gives them as a list of environment variables. */}}
{{- define "nodekeeper.env" -}}
{{- range $setting, $value := . }}
{{- if kindIs "map" $value }}
  {{- $pairs := list }}
  {{- range $key, $text := $value }}{{ $pairs = append $pairs (printf "%s=%v" $key $text) }}{{ end }}
  {{- $value = $pairs }}
{{- end }}
{{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ end }}
{{- /* toJson, since Go would print a million as 1e+06. */}}
{{- $value = ternary $value (toJson $value) (kindIs "string" $value) }}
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
