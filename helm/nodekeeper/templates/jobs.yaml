{{- /* Here and not in node-refresh's subchart, which can't see `reboots`. */}}
{{- with $service := get .Subcharts "node-refresh" }}
{{- $job := .Values.actions.job }}
{{- $namespace := include "node-refresh.jobNamespace" . }}
{{- $templates := deepCopy $job.templates }}
{{- if $.Values.reboots.enabled }}
  {{- if not (hasKey $templates "reboot") }}
    {{- $_ := set $templates "reboot" (include "nodekeeper.rebootPod" $ | fromYaml) }}
  {{- else if ne (join " " $.Values.reboots.command) "systemctl reboot" }}
    {{- fail "reboots.command would not be run, since node-refresh.actions.job.templates.reboot replaces the chart's template: remove one" }}
  {{- end }}
  {{- if not $job.enabled }}
    {{- include "nodekeeper.role" (dict "service" . "purpose" "job" "namespace" $namespace "rules" (include "node-refresh.jobRules" .)) }}
  {{- end }}
{{- end }}
{{- if or $job.enabled $templates }}
{{- if has $namespace (list $.Release.Namespace .Values.config.podNamespace) }}
  {{- fail "node-refresh.config.jobNamespace must not be the suite's own namespace, where a Job could use its accounts" }}
{{- end }}
{{- if $job.createNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace | quote }}
  annotations:
    # Deleting it would kill a Job in the middle of a patch.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
  labels:
    {{- include "nodekeeper.labels" . | nindent 4 }}
    nodekeeper.io/keep: "true"
    # A Job that patches or reboots its node needs the host.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
---
# Some clusters, GKE's among them, admit critical pods outside kube-system only under such a quota.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: critical-pods
  namespace: {{ $namespace | quote }}
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
spec:
  hard: {pods: 5k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
{{- range $name, $template := $templates }}
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: {{ $name | quote }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "nodekeeper.labels" $service | nindent 4 }}
template: {{- toYaml $template | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
