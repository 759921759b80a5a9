{{- /* Rendered here, since a subchart can't see the values of the others that it is wired to. */}}
{{- $taintKey := include "nodekeeper.taintKey" . }}
{{- range $name, $service := omit .Subcharts "library" }}
{{- $wiring := dict }}
{{- if ne $name "myapp-operator" }}
  {{- $_ := set $wiring "taintKey" $taintKey }}
{{- end }}
{{- if eq $name "ds-taint-manager" }}
  {{- $_ := set $wiring "waitForRestore" (include "nodekeeper.waitForRestore" $) }}
{{- end }}
{{ include "nodekeeper.workload" (dict "service" $service "wiring" $wiring "taintKey" $taintKey) }}
{{- end }}
