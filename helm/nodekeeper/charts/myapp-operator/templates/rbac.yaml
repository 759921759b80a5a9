{{ include "nodekeeper.account" . }}
{{ include "nodekeeper.role" (dict "service" . "rules" (include "myapp-operator.clusterRules" .)) }}

{{- $webhook := include "myapp-operator.webhook" . | fromYaml }}
{{- if and $webhook.enabled $webhook.keepsSecret }}
{{- $namespace := .Values.config.podNamespace | default .Release.Namespace }}
{{ include "nodekeeper.role" (dict "service" . "namespace" $namespace "purpose" "certificates" "rules" (include "myapp-operator.secretRules" $webhook)) }}
{{ include "nodekeeper.role" (dict "service" . "purpose" "webhooks" "rules" (include "myapp-operator.webhookRules" $webhook)) }}
{{- end }}

{{- define "myapp-operator.clusterRules" }}
- apiGroups: [example.com]
  resources: [myapps]
  verbs: [get, list, watch, patch]
- apiGroups: [example.com]
  resources: [myapps/status]
  verbs: [patch]
# For blockOwnerDeletion on the children.
- apiGroups: [example.com]
  resources: [myapps/finalizers]
  verbs: [update]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
# The kubelet names a Secret that it can't mount only in an Event.
- apiGroups: [""]
  resources: [events]
  verbs: [list, create, patch]
{{- if (include "myapp-operator.webhook" . | fromYaml).enabled }}
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end }}
{{- end }}

{{- define "myapp-operator.secretRules" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ .secret | quote }}]
  verbs: [get, list, watch, create, patch]
{{- end }}

{{- define "myapp-operator.webhookRules" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [{{ .validating | quote }}]
  verbs: [get, list, watch, patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ .mutating | quote }}]
  verbs: [get, list, watch, patch]
{{- end }}
