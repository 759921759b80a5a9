{{- $services := omit .Subcharts "library" | keys | sortAlpha }}
{{- $selector := dict "app.kubernetes.io/part-of" "nodekeeper" "app.kubernetes.io/instance" .Release.Name }}
{{- $metadata := dict "name" .Release.Name "namespace" .Release.Namespace "labels" (merge (dict) $selector .Values.monitoring.labels) }}
{{- with .Values.monitoring }}

{{- if .serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata: {{ merge (dict "name" (printf "%s-metrics" $.Release.Name)) $metadata | toJson }}
spec:
  clusterIP: None
  # A replica that isn't ready is the one whose metrics are wanted.
  publishNotReadyAddresses: true
  selector: {{ toJson $selector }}
  ports: [{name: metrics, port: 8080, targetPort: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  endpoints:
    - port: metrics
      interval: {{ .serviceMonitor.interval }}
      # Keeps `namespace` on a MyApp's series from being renamed.
      honorLabels: true
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_name]
          targetLabel: job
{{- end }}

{{- if and .prometheusRule.enabled $services }}
{{- $alerts := $.Files.Get "files/alerts.yaml" | fromYaml }}
{{- $rules := list }}
{{- range $service := $services }}
  {{- range concat $alerts.each (get $alerts $service | default list) }}
    {{- $rule := toYaml . | replace "SERVICE" $service | fromYaml }}
    {{- $_ := set $rule.labels "job" $service }}
    {{- /* An AlertmanagerConfig routes only the alerts that name its namespace. */}}
    {{- $_ := set $rule.labels "namespace" $.Release.Namespace }}
    {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" $.Values.monitoring.prometheusRule.runbookUrl (lower .alert)) }}
    {{- $rules = append $rules $rule }}
  {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  groups:
    - name: nodekeeper
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}

{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "name" (printf "%s-dashboard" $.Release.Name) "labels" (deepCopy .dashboard.labels)) $metadata | toJson }}
data:
  nodekeeper.json: {{ include "nodekeeper.dashboard" $ | quote }}
{{- end }}

{{- end }}
