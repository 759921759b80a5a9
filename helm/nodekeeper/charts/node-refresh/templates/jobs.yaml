{{- define "node-refresh.jobNamespace" -}}
{{- .Values.config.jobNamespace | default "nodekeeper-jobs" }}
{{- end }}

{{- $namespace := include "node-refresh.jobNamespace" . }}
{{- with .Values.actions.job }}
{{- if or .enabled .templates }}
{{- if has $namespace (list $.Release.Namespace $.Values.config.podNamespace) }}
  {{- fail "node-refresh.config.jobNamespace must not be the suite's own namespace, where a Job could use its accounts" }}
{{- end }}
{{- if .createNamespace }}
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
    {{- include "nodekeeper.labels" $ | nindent 4 }}
    # A Job that patches or reboots its node needs the host.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
{{- end }}
{{- range $name, $template := .templates }}
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: {{ $name | quote }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "nodekeeper.labels" $ | nindent 4 }}
template: {{- toYaml $template | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
