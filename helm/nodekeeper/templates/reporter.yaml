{{- /* Here and not in its subchart, which sees neither the version nor admissionPolicies. */}}
{{- $service := get .Subcharts "node-refresh" }}
{{- if and $service $service.Values.reporter.enabled }}
{{- with $service.Values.reporter }}
{{- $name := "node-refresh-reporter" }}
{{- $hasPolicies := include "nodekeeper.hasPolicies" $ }}
{{- if not (or $hasPolicies .withoutPolicy) }}
  {{- fail "node-refresh.reporter needs ValidatingAdmissionPolicy (Kubernetes 1.30), or its token on any node could change every Node's status. To go without, set node-refresh.reporter.withoutPolicy=true" }}
{{- end }}
{{- if and .createNamespace (has .namespace (list $.Release.Namespace (include "node-refresh.jobNamespace" $service))) }}
  {{- fail "node-refresh.reporter.namespace names one that is made elsewhere: set node-refresh.reporter.createNamespace=false" }}
{{- end }}
{{- $global := $.Values.global }}
{{- $selector := dict "app.kubernetes.io/name" $name "app.kubernetes.io/instance" $.Release.Name }}
{{- $labels := merge (dict) $selector (include "nodekeeper.labels" $service | fromYaml) }}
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
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ quote .namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
    # No workload needs it, so the startup gate doesn't wait for it.
    nodekeeper.io/ignore: "true"
spec:
  selector: {matchLabels: {{ toJson $selector }}}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  template:
    metadata: {labels: {{ toJson $labels }}}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext: {{ include "nodekeeper.overlay" (list $global.podSecurityContext $service.Values.podSecurityContext) }}
      {{- with concat $global.imagePullSecrets $service.Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson .tolerations }}
      {{- with .priorityClassName | default $global.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: reporter
          image: {{ include "nodekeeper.image" (dict "name" "node-refresh" "image" $service.Values.image "root" $) | quote }}
          imagePullPolicy: {{ $service.Values.image.pullPolicy }}
          command: [python, -m, node_refresh.reporter, "--node=$(NODE_NAME)", {{ print "--sentinel=" .sentinel | quote }}]
          env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          resources: {{ toJson .resources }}
          securityContext: {{ include "nodekeeper.overlay" (list $global.securityContext $service.Values.securityContext) }}
          volumeMounts: [{name: host, mountPath: {{ print "/host" (dir .sentinel) | quote }}, readOnly: true}]
      # The folder, since the file comes and goes.
      volumes: [{name: host, hostPath: {path: {{ dir .sentinel | quote }}, type: Directory}}]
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
