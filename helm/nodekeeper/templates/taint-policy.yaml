{{- with .Values.admissionPolicies.guardTaints }}
{{- if .enabled }}
{{- if not (include "nodekeeper.hasPolicies" $) }}
  {{- fail "admissionPolicies.guardTaints needs ValidatingAdmissionPolicy (Kubernetes 1.30)" }}
{{- end }}
{{- if and .prefixes (not .groups) }}
  {{- fail "admissionPolicies.guardTaints.prefixes needs groups, or nobody could remove those taints" }}
{{- end }}
{{- /* Their own policies hold these two to their own taints. */}}
{{- $ours := list }}
{{- range list "ds-taint-manager" "oos-operator" }}
  {{- if hasKey $.Subcharts . }}{{ $ours = append $ours (printf "system:serviceaccount:%s:%s" $.Release.Namespace .) }}{{ end }}
{{- end }}
{{- $variables := concat (include "nodekeeper.taintVariables" $ | fromYamlArray) (list
  (dict "name" "ready" "expression" "dyn(oldObject).status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')")
  (dict "name" "guarded" "expression" (printf "variables.removed.filter(t, %s.exists(p, t.key.startsWith(p)))" (toJson .prefixes)))
) }}
{{- $validations := list
  (dict
    "expression" "!variables.ready || !variables.added.exists(t, t.key == 'node.kubernetes.io/out-of-service')"
    "reason" "Forbidden"
    "message" "this node is Ready, and the out-of-service taint would detach volumes that are in use. Drain it instead, or power it off and wait until it is not Ready")
  (dict
    "expression" (printf "size(variables.guarded) == 0 || request.userInfo.username in %s || request.userInfo.?groups.orValue([]).exists(g, g in %s)" (toJson $ours) (toJson .groups))
    "reason" "Forbidden"
    "messageExpression" (printf "'the taint ' + string(variables.guarded[0].key) + %s" (printf " is guarded. To remove or change it, ask a member of %s" (join " or " .groups) | toJson)))
}}
{{- $when := "dyn(object).spec.?taints.orValue([]) != dyn(oldObject).spec.?taints.orValue([])" }}
{{- include "nodekeeper.nodePolicy" (dict "root" $ "name" "taints" "resource" "nodes" "when" $when "variables" $variables "validations" $validations) }}
{{- end }}
{{- end }}
