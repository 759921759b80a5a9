{{/* Takes a dict: name (the service's), image (its values), and root (the umbrella's context). */}}
{{- define "nodekeeper.image" -}}
{{- $global := .root.Values.global }}
{{- $repository := .image.repository | default (printf "%s/%s" $global.imageRegistry .name) }}
{{- $tag := .image.tag | default $global.imageTag | default .root.Chart.AppVersion | required "only the umbrella chart knows the version: render this from there" }}
{{- /* `make release` notes each image's digest in the chart. A tag in the values takes its place. */}}
{{- $digest := index (.root.Chart.Annotations | default dict) (print "digest.nodekeeper.io/" .name) }}
{{- if and $digest (not .image.tag) (not $global.imageTag) }}{{ $tag = print $tag "@" $digest }}{{ end }}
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

{{/* Takes a list of maps. Gives them as one, as JSON: the last wins, and null removes a key. */}}
{{- define "nodekeeper.overlay" -}}
{{- $merged := dict }}
{{- range $layer := . }}
  {{- range $key, $value := $layer }}
    {{- $_ := set $merged $key $value }}
    {{- if kindIs "invalid" $value }}{{ $_ := unset $merged $key }}{{ end }}
  {{- end }}
{{- end }}
{{- toJson $merged }}
{{- end }}
