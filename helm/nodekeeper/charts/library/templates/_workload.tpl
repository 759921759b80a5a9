{{/*
A service's Deployment. Takes a dict: root (the umbrella's context), service (the subchart's),
wiring (settings that follow from the other services' values), and taintKey.

The subchart's template "<service>.pod" adds YAML with any of: metricsPort, hostNetwork, config (settings that
the user's values override), args, ports, volumes, volumeMounts, lifecycle, readinessPath, tolerations,
preferredNodes (terms of a preferred node affinity), and secrets (those that cleanup deletes).
*/}}
{{- define "nodekeeper.deployment" }}
{{- $root := .root }}
{{- $global := .root.Values.global }}
{{- $wiring := .wiring }}
{{- $taintKey := .taintKey }}
{{- with .service }}
{{- $pod := include (printf "%s.pod" .Chart.Name) . | fromYaml }}
{{- with $pod.Error }}{{ fail . }}{{ end }}
{{- $config := $pod.config | default dict }}
{{- $notify := ternary dict $root.Values.notify (eq .Chart.Name "myapp-operator") | default dict }}
{{- $messages := dict "notifyFormat" ($notify.format | default "") "notifyOn" (ternary "all" "" (eq true ($notify.everyNode | default false))) }}
{{- range $layer := list $messages .Values.config $wiring }}
  {{- range $setting, $value := $layer }}
    {{- if ne (toString $value) "" }}{{ $_ := set $config $setting $value }}{{ end }}
  {{- end }}
{{- end }}
{{- $elects := include "nodekeeper.isTrue" (dig "leaderElect" true $config) }}
{{- if and (not $elects) (gt (int .Values.replicas) 1) }}
  {{- fail (printf "%s.config.leaderElect is off, so %s.replicas must be 1" .Chart.Name .Chart.Name) }}
{{- end }}
{{- $labels := set (include "nodekeeper.labels" . | fromYaml) "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $security := include "nodekeeper.overlay" (list $global.podSecurityContext .Values.podSecurityContext) | fromJson }}
{{- if not $security.fsGroup }}
  {{- /* A Secret's files then belong to root, so only the default mode lets us read them. */}}
  {{- range $pod.volumes }}{{ range $source := list .secret .projected | compact }}{{ $_ := unset $source "defaultMode" }}{{ end }}{{ end }}
{{- end }}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- with $pod.preferredNodes }}
  {{- $field := "preferredDuringSchedulingIgnoredDuringExecution" }}
  {{- $ofNodes := $affinity.nodeAffinity | default dict }}
  {{- $_ := set $affinity "nodeAffinity" (set $ofNodes $field (concat (get $ofNodes $field | default list) .)) }}
{{- end }}
{{- $leftovers := list (printf "lease/%s/%s" ($config.podNamespace | default .Release.Namespace) ($config.leaseName | default .Chart.Name)) }}
{{- range $pod.secrets }}{{ $leftovers = append $leftovers (print "secret/" .) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Chart.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations:
    {{- /* It is kept here because a service that is being switched off has no values any more. */}}
    nodekeeper.io/deleted-by-cleanup: {{ join "," $leftovers | quote }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if or (not $elects) $pod.hostNetwork }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "nodekeeper.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict) $labels .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Chart.Name }}
      enableServiceLinks: false
      securityContext: {{ toJson $security }}
      {{- if $pod.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with concat .Values.global.imagePullSecrets .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector: {{ include "nodekeeper.overlay" (list $global.nodeSelector .Values.nodeSelector) }}
      {{- with $affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with .Values.priorityClassName | default $global.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      tolerations: {{- concat (list (dict "key" $taintKey "operator" "Exists")) ($pod.tolerations | default list) ($global.tolerations | default list) .Values.tolerations | toYaml | nindent 8 }}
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
          image: {{ include "nodekeeper.image" (dict "name" .Chart.Name "image" .Values.image "root" $root) | quote }}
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
            {{- if and $notify.secretName (not $config.notifyUrl) }}
            - {name: NOTIFY_URL, valueFrom: {secretKeyRef: {name: {{ quote $notify.secretName }}, key: {{ quote $notify.key }} }}}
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
          securityContext: {{ include "nodekeeper.overlay" (list $global.securityContext .Values.securityContext) }}
      {{- with $pod.volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
