{{- /* `admin` takes in what `edit` has, and `edit` what `view` has. */}}
{{- $reading := dict "apiGroups" (list "example.com") "resources" (list "myapps" "myapps/status" "myapps/scale") "verbs" (list "get" "list" "watch") }}
{{- $writing := dict "apiGroups" (list "example.com") "resources" (list "myapps" "myapps/scale") "verbs" (list "create" "update" "patch" "delete" "deletecollection") }}
{{- range $role, $rule := dict "view" $reading "edit" $writing }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-myapp-%s" $.Release.Name $role | quote }}
  labels:
    app.kubernetes.io/name: myapp-{{ $role }}
    app.kubernetes.io/instance: {{ quote $.Release.Name }}
    app.kubernetes.io/part-of: nodekeeper
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules: [{{ toJson $rule }}]
{{- end }}
