{{- /* The history and the status repeat these names, so nobody may write another person's. */}}
{{- if include "nodekeeper.hasPolicies" . }}
{{- $writes := list "CREATE" "UPDATE" }}
{{- $policies := list (dict
  "name" "pause-author"
  "field" "data[?'by']"
  "called" "the key by"
  "rules" (list (dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list "nodekeeper-pause") "operations" $writes))
  "when" (printf "request.namespace in %s" (include "nodekeeper.namespaces" .)))
}}
{{- if hasKey .Subcharts "node-refresh" }}
  {{- /* The controller passes a NodeRefresh's requester on to the NodeMaintenances that it creates. */}}
  {{- $policies = append $policies (dict
    "name" "requester"
    "field" "metadata.?annotations[?'nodekeeper.io/requested-by']"
    "called" "the annotation nodekeeper.io/requested-by"
    "rules" (list
      (dict "apiGroups" (list "nodekeeper.io") "resources" (list "nodemaintenances") "operations" $writes)
      (dict "apiGroups" (list "stable.example.com") "resources" (list "noderefreshes") "operations" $writes))
    "when" (printf "!(%s)" (include "nodekeeper.callerIs" (list .Release.Namespace "node-refresh"))))
  }}
{{- end }}
{{- range $policies }}
{{- $variables := list
  (dict "name" "name" "expression" (printf "dyn(object).?%s.orValue('')" .field))
  (dict "name" "oldName" "expression" (printf "oldObject == null ? '' : dyn(oldObject).?%s.orValue('')" .field))
}}
{{- $validation := dict
  "expression" "variables.name in ['', variables.oldName, request.userInfo.username]"
  "reason" "Forbidden"
  "messageExpression" (printf "'%s must be your own name, ' + request.userInfo.username + ', or be left out'" .called)
}}
{{- include "nodekeeper.policy" (merge (dict "root" $ "variables" $variables "validations" (list $validation)) .) }}
{{- end }}
{{- end }}
