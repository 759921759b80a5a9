{{- /* RBAC can only grant a whole Node. These narrow each account to what its job needs. */}}
{{- if include "nodekeeper.hasPolicies" . }}
{{- range $name, $may := .Files.Get "files/node-writes.yaml" | fromYaml }}
{{- if hasKey $.Subcharts $name }}
{{- $deployment := include "nodekeeper.wiredDeployment" (dict "root" $ "name" $name) | fromYaml }}
{{- $env := (first $deployment.spec.template.spec.containers).env }}
{{- $rule := dict }}
{{- range list "addTaints" "removeTaints" "labels" "annotations" "finalizers" }}
  {{- $_ := set $rule . (include "nodekeeper.nodeRule" (dict "rule" (get $may .) "env" $env)) }}
{{- end }}

{{- $variables := include "nodekeeper.taintVariables" $ | fromYamlArray }}
{{- range $field, $none := dict "labels" "{}" "annotations" "{}" "finalizers" "[]" "ownerReferences" "[]" }}
  {{- $variables = append $variables (dict "name" $field "expression" (printf "dyn(object).metadata.?%s.orValue(%s)" $field $none)) }}
  {{- $variables = append $variables (dict "name" (print "old" (title $field)) "expression" (printf "dyn(oldObject).metadata.?%s.orValue(%s)" $field $none)) }}
{{- end }}

{{- /* Each is a deed, and CEL for the names of what the update does it to without leave. */}}
{{- $deeds := dict
  "add the taint" (printf "variables.added.filter(t, !(%s)).map(t, t.key)" $rule.addTaints)
  "remove the taint" (printf "variables.removed.filter(t, !(%s)).map(t, t.key)" $rule.removeTaints)
  "change the label" (printf "(%s).filter(k, !(%s))" (include "nodekeeper.changedKeys" (list "variables.oldLabels" "variables.labels")) $rule.labels)
  "change the annotation" (printf "(%s).filter(k, !(%s))" (include "nodekeeper.changedKeys" (list "variables.oldAnnotations" "variables.annotations")) $rule.annotations)
  "change the finalizer" (printf "(variables.finalizers + variables.oldFinalizers).filter(k, (k in variables.finalizers) != (k in variables.oldFinalizers) && !(%s))" $rule.finalizers)
  "change the field" (printf "(%s).filter(k, k != 'taints' && !(k == 'unschedulable' && %t))" (include "nodekeeper.changedKeys" (list "dyn(oldObject).spec" "dyn(object).spec")) (eq true ($may.cordon | default false)))
  "change the metadata" "variables.ownerReferences == variables.oldOwnerReferences ? [] : ['ownerReferences']"
}}
{{- $advice := "Give its settings as chart values. If a webhook of yours adds this to its writes, exempt the account there or set admissionPolicies.enabled=false" }}
{{- $validations := list }}
{{- range $deed, $refused := $deeds }}
  {{- $variable := $deed | replace " " "_" }}
  {{- $variables = append $variables (dict "name" $variable "expression" $refused) }}
  {{- $message := printf "'%s may not %s ' + string(variables.%s[0]) + '. %s'" $name $deed $variable $advice }}
  {{- $validations = append $validations (dict "expression" (printf "size(variables.%s) == 0" $variable) "reason" "Forbidden" "messageExpression" $message) }}
{{- end }}
{{- $when := include "nodekeeper.callerIs" (list $.Release.Namespace $name) }}
{{- include "nodekeeper.nodePolicy" (dict "root" $ "name" $name "resource" "nodes" "when" $when "variables" $variables "validations" $validations) }}
{{- end }}
{{- end }}
{{- end }}
