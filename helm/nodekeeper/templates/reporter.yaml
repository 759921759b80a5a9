{{- /* All of the reporter but its DaemonSet. Its subchart sees neither `reboots` nor admissionPolicies. */}}
{{- $service := get .Subcharts "node-refresh" }}
{{- if include "nodekeeper.hasReporter" . }}
{{- with $service.Values.reporter }}
{{- $name := "node-refresh-reporter" }}
{{- $hasPolicies := include "nodekeeper.hasPolicies" $ }}
{{- if not (or $hasPolicies .withoutPolicy) }}
  {{- fail "node-refresh.reporter needs ValidatingAdmissionPolicy (Kubernetes 1.30), or its token on any node could change every Node's status. To go without, set node-refresh.reporter.withoutPolicy=true" }}
{{- end }}
{{- if and .createNamespace (has .namespace (list $.Release.Namespace (include "node-refresh.jobNamespace" $service))) }}
  {{- fail "node-refresh.reporter.namespace names one that is made elsewhere: set node-refresh.reporter.createNamespace=false" }}
{{- end }}
{{- $labels := set (include "nodekeeper.labels" $service | fromYaml) "app.kubernetes.io/name" $name }}
{{- $role := printf "%s-%s" $.Release.Name $name }}
{{- if .createNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote .namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ dict "name" $name "namespace" .namespace "labels" $labels | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ dict "name" $role "labels" $labels | toJson }}
rules:
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ dict "name" $role "labels" $labels | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .namespace }}}]
{{- if $hasPolicies }}
{{- $others := "dyn(%s).status.?conditions.orValue([]).filter(c, c.type != 'RebootRequired')" }}
{{- $variables := list
  (dict "name" "status" "expression" (include "nodekeeper.changedKeys" (list "dyn(oldObject).status" "dyn(object).status")))
  (dict "name" "metadata" "expression" (include "nodekeeper.changedKeys" (list "dyn(oldObject).metadata" "dyn(object).metadata")))
}}
{{- /* A write to a Node's status can change its labels and annotations too. */}}
{{- $onlyItsCondition := printf "variables.metadata.all(k, k == 'managedFields') && variables.status.all(k, k == 'conditions') && %s == %s" (printf $others "object") (printf $others "oldObject") }}
{{- $validations := list
  (dict
    "expression" "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]"
    "reason" "Forbidden"
    "message" "the reporter may change only the Node that its pod runs on")
  (dict "expression" $onlyItsCondition "reason" "Forbidden" "message" "the reporter may change only the condition RebootRequired")
}}
{{- $when := include "nodekeeper.callerIs" (list .namespace $name) }}
{{- include "nodekeeper.nodePolicy" (dict "root" $ "name" $name "resource" "nodes/status" "when" $when "variables" $variables "validations" $validations) }}
{{- end }}
{{- end }}
{{- end }}
