{{- /* RBAC can't name a MyApp's children in advance, nor one field of a webhook. These can. */}}
{{- if and (hasKey .Subcharts "myapp-operator") (include "nodekeeper.hasPolicies" .) }}
{{- $policy := dict "root" . "when" (include "nodekeeper.callerIs" (list .Release.Namespace "myapp-operator")) }}

{{- $rules := list }}
{{- range $group, $resource := dict "" "services" "apps" "deployments" "networking.k8s.io" "ingresses" "policy" "poddisruptionbudgets" }}
  {{- $rules = append $rules (dict "apiGroups" (list $group) "resources" (list $resource) "operations" (list "CREATE" "UPDATE" "DELETE")) }}
{{- end }}
{{- /* A child that lost its owner in a restore from backup still has the label. */}}
{{- $variables := list
  (dict "name" "metadata" "expression" "dyn(oldObject == null ? object : oldObject).metadata")
  (dict "name" "owned" "expression" "variables.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'MyApp')")
  (dict "name" "labelled" "expression" "variables.metadata.?labels[?'managed-by'].orValue('') == 'myapp-controller'")
  (dict "name" "addresses" "expression" "object == null ? [] : dyn(object).spec.?externalIPs.orValue([])")
  (dict "name" "oldAddresses" "expression" "oldObject == null ? [] : dyn(oldObject).spec.?externalIPs.orValue([])")
}}
{{- $validations := list
  (dict "expression" "variables.owned || variables.labelled" "reason" "Forbidden" "message" "myapp-operator may write only the children of a MyApp")
  (dict "expression" "variables.addresses.all(a, a in variables.oldAddresses)" "reason" "Forbidden" "message" "myapp-operator may not add externalIPs, which would draw other traffic to a Service")
}}
{{- include "nodekeeper.policy" (merge (dict "name" "myapp-children" "rules" $rules "variables" $variables "validations" $validations) $policy) }}

{{- $rule := dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations" "validatingwebhookconfigurations") "operations" (list "UPDATE") }}
{{- $variables = list
  (dict "name" "webhooks" "expression" "dyn(object).?webhooks.orValue([])")
  (dict "name" "oldWebhooks" "expression" "dyn(oldObject).?webhooks.orValue([])")
}}
{{- $sameButForItsCa := printf "(%s).all(k, k == 'clientConfig') && (%s).all(k, k == 'caBundle')"
  (include "nodekeeper.changedKeys" (list "old" "new"))
  (include "nodekeeper.changedKeys" (list "old.clientConfig" "new.clientConfig"))
}}
{{- $validation := dict
  "expression" (printf "size(variables.webhooks) == size(variables.oldWebhooks) && variables.webhooks.all(new, variables.oldWebhooks.exists(old, %s))" $sameButForItsCa)
  "reason" "Forbidden"
  "message" "myapp-operator may change only the caBundle of its webhooks"
}}
{{- include "nodekeeper.policy" (merge (dict "name" "myapp-webhooks" "rules" (list $rule) "variables" $variables "validations" (list $validation)) $policy) }}
{{- end }}
