{{/*
A service's Deployment. Takes a dict: service (the subchart's context),
wiring (settings that follow from the other services' values), and taintKey.

The subchart's template "<service>.pod" adds YAML with any of: metricsPort, config (settings that
the user's values override), args, ports, volumes, volumeMounts, lifecycle, readinessPath.
*/}}
{{- define "nodekeeper.deployment" }}
{{- $wiring := .wiring }}
{{- $taintKey := .taintKey }}
{{- with .service }}
{{- $pod := include (printf "%s.pod" .Chart.Name) . | fromYaml }}
{{- with $pod.Error }}{{ fail . }}{{ end }}
{{- $config := $pod.config | default dict }}
{{- range $layer := list .Values.config $wiring }}
  {{- range $setting, $value := $layer }}
    {{- if ne (toString $value) "" }}{{ $_ := set $config $setting $value }}{{ end }}
  {{- end }}
{{- end }}
{{- $elects := include "nodekeeper.isTrue" (dig "leaderElect" true $config) }}
{{- if and (not $elects) (gt (int .Values.replicas) 1) }}
  {{- fail (printf "%s.config.leaderElect is off, so %s.replicas must be 1" .Chart.Name .Chart.Name) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "nodekeeper.metadata" . }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not $elects }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "nodekeeper.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "nodekeeper.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Chart.Name }}
      enableServiceLinks: false
      securityContext: {{- include "nodekeeper.podSecurity" . | nindent 8 }}
      {{- with concat .Values.global.imagePullSecrets .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "nodeSelector" "affinity" "priorityClassName" }}
      {{- with get $.service.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      tolerations: {{- prepend .Values.tolerations (dict "key" $taintKey "operator" "Exists") | toYaml | nindent 8 }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          # Nodes that can't take the pod don't count, so one usable node is enough for both.
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "nodekeeper.selectorLabels" . | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ .Chart.Name }}
          image: {{ include "nodekeeper.image" (dict "name" .Chart.Name "image" .Values.image "root" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- range $field := list "args" "volumeMounts" "lifecycle" }}
          {{- with get $pod $field }}
          {{ $field }}: {{ toJson . }}
          {{- end }}
          {{- end }}
          env:
            {{- if not $config.podName }}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- end }}
            {{- if not $config.podNamespace }}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- end }}
            {{- include "nodekeeper.env" $config | trim | nindent 12 }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports: {{- prepend ($pod.ports | default list) (dict "name" "metrics" "containerPort" $pod.metricsPort) | toYaml | nindent 12 }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: {{ $pod.readinessPath | default "/readyz" }}, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "nodekeeper.containerSecurity" . | nindent 12 }}
      {{- with $pod.volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}

{{- define "nodekeeper.disruptionBudget" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "nodekeeper.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "nodekeeper.selectorLabels" . | nindent 6 }}
{{- end }}
