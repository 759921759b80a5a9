{{/* Each template here takes this chart's context. */}}

{{- define "nodekeeper.hasReporter" -}}
{{- with get .Subcharts "node-refresh" }}{{ if or .Values.reporter.enabled $.Values.reboots.enabled }}true{{ end }}{{ end }}
{{- end }}

{{/* The reporter's DaemonSet. */}}
{{- define "nodekeeper.reporter" }}
{{- $service := get .Subcharts "node-refresh" }}
{{- $global := .Values.global }}
{{- $name := "node-refresh-reporter" }}
{{- $selector := dict "app.kubernetes.io/name" $name "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict) $selector (include "nodekeeper.labels" $service | fromYaml) }}
{{- with $service.Values.reporter }}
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
      # It has nothing to finish. With a grace period, its pod on a node that is down would hold up
      # the deletion of its namespace.
      terminationGracePeriodSeconds: 0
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
{{- end }}
{{- end }}
