{{- $webhook := include "myapp-operator.webhook" . | fromYaml }}
{{- if $webhook.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $webhook.service | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
spec:
  selector: {{- include "nodekeeper.selectorLabels" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- range $path, $kind := dict "mutate" "Mutating" "validate" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ get $webhook (lower $kind) | quote }}
  labels: {{- include "nodekeeper.labels" $ | nindent 4 }}
  {{- if $.Values.webhook.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ printf "%s/%s" $.Release.Namespace $webhook.service | quote }}
  {{- end }}
webhooks:
  - name: {{ $path }}.myapps.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    {{- /* No caBundle: the service or cert-manager writes it, and an upgrade would conflict. */}}
    clientConfig:
      service:
        name: {{ $webhook.service | quote }}
        namespace: {{ $.Release.Namespace | quote }}
        path: /{{ $path }}
        port: 443
    rules:
      - apiGroups: [example.com]
        apiVersions: [v1]
        resources: [myapps]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    {{- /* So deletions finish and `cleanup` works while no replica answers. */}}
    matchConditions:
      - name: more-than-finalizers
        expression: >-
          request.operation != 'UPDATE'
          || {{ include "myapp-operator.unchanged" "finalizers" }}
          || !{{ include "myapp-operator.unchanged" "labels" }}
          || object.spec != oldObject.spec
{{- end }}
{{- end }}
