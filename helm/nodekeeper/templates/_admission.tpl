{{/* Takes this chart's context. Gives "true" if admission policies are to be installed. */}}
{{- define "nodekeeper.hasPolicies" -}}
{{- $asked := toString .Values.admissionPolicies.enabled }}
{{- $served := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- /* `helm template` lists no kinds at all, so there the Kubernetes version decides. */}}
{{- if not (.Capabilities.APIVersions.Has "v1/ConfigMap") }}
  {{- $served = or $served (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- if or (eq $asked "true") (and (eq $asked "auto") $served) }}true{{ end }}
{{- end }}

{{/*
A policy and its binding. Takes a dict: root, name, rules (its resourceRules), when (CEL: which
requests it judges), variables and validations.
*/}}
{{- define "nodekeeper.policy" }}
{{- $name := printf "%s-%s" .root.Release.Name .name }}
{{- $labels := dict "app.kubernetes.io/part-of" "nodekeeper" "app.kubernetes.io/instance" .root.Release.Name }}
{{- $metadata := dict "name" $name "labels" $labels }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- /* With the defaults spelt out: to server-side apply, all of this is one value. */}}
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      {{- range .rules }}
      - {{ merge (dict "apiVersions" (list "*") "scope" "*") . | toJson }}
      {{- end }}
  matchConditions: [{name: concerned, expression: {{ toJson .when }}}]
  variables: {{- toYaml .variables | nindent 4 }}
  validations: {{- toYaml .validations | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ toJson $metadata }}
spec: {policyName: {{ $name | quote }}, validationActions: [Deny]}
{{- end }}

{{/* The same, on updates of Nodes. In place of rules it takes resource: `nodes` or `nodes/status`. */}}
{{- define "nodekeeper.nodePolicy" }}
{{- $rule := dict "apiGroups" (list "") "operations" (list "UPDATE") "resources" (list .resource) }}
{{- include "nodekeeper.policy" (set . "rules" (list $rule)) }}
{{- end }}

{{/* Takes a list: a namespace and an account's name. Gives CEL for whether that account is the caller. */}}
{{- define "nodekeeper.callerIs" -}}
request.userInfo.username == {{ printf "system:serviceaccount:%s:%s" (first .) (last .) | toJson }}
{{- end }}

{{/* CEL variables for the taints that an update adds and removes. An edited one is in both. */}}
{{- define "nodekeeper.taintVariables" }}
- {name: oldTaints, expression: "dyn(oldObject).spec.?taints.orValue([])"}
- {name: taints, expression: "dyn(object).spec.?taints.orValue([])"}
- {name: added, expression: "variables.taints.filter(t, !(t in variables.oldTaints))"}
- {name: removed, expression: "variables.oldTaints.filter(t, !(t in variables.taints))"}
{{- end }}

{{/* Takes two CEL maps as a list. Gives CEL for the keys in which they differ. */}}
{{- define "nodekeeper.changedKeys" -}}
{{- $old := first . }}{{ $new := last . -}}
{{ $new }}.filter(k, !(k in {{ $old }}) || {{ $old }}[k] != {{ $new }}[k]) + {{ $old }}.filter(k, !(k in {{ $new }}))
{{- end }}

{{/*
Takes a dict: rule (CEL from files/node-writes.yaml) and env (the container's). Gives the rule with
its settings filled in. One that rests on a setting from `valueFrom` can't be known, and allows all.
*/}}
{{- define "nodekeeper.nodeRule" -}}
{{- $rule := .rule | default "false" }}
{{- range $setting := regexFindAll "[A-Z]+_[A-Z_]+" $rule -1 | uniq }}
  {{- $entries := list }}
  {{- range $.env }}
    {{- if and (eq .name $setting) (hasKey . "valueFrom") }}{{ $rule = "true" }}{{ end }}
    {{- if eq .name $setting }}
      {{- $entries = regexSplit "[,\r\n]" (regexReplaceAll "[ \t]" (.value | default "") "") -1 | compact }}
    {{- end }}
  {{- end }}
  {{- $rule = replace $setting (toJson $entries) $rule }}
{{- end }}
{{- $rule }}
{{- end }}
