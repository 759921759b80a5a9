{{- /* Rendered here, since a subchart can't see the values of the others that it is wired to. */}}
{{- range $name, $_ := omit .Subcharts "library" }}
---
{{- include "nodekeeper.wiredDeployment" (dict "root" $ "name" $name) }}
{{- end }}
