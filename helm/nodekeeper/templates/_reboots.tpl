{{/* What `reboots.enabled` adds. Each template takes this chart's context. */}}

{{- define "nodekeeper.reboots" }}
{{- $service := get .Subcharts "node-refresh" }}
{{- $schema := (first ($service.Files.Get "crd.yaml" | fromYaml).spec.versions).schema.openAPIV3Schema }}
{{- include "nodekeeper.refuseUnknownFields" (list "reboots.spec" .Values.reboots.spec $schema.properties.spec) }}
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: reboots
  labels:
    {{- include "nodekeeper.labels" $service | nindent 4 }}
    nodekeeper.io/keep: "true"
  annotations:
    argocd.argoproj.io/sync-options: SkipDryRunOnMissingResource=true,Delete=false
spec: {{ toJson .Values.reboots.spec }}
{{- end }}

{{/* Takes a list: a value's name, the value, and its schema. A misspelt window would mean none. */}}
{{- define "nodekeeper.refuseUnknownFields" }}
{{- $name := first . }}{{ $value := index . 1 }}{{ $schema := last . }}
{{- if and (kindIs "map" $value) $schema.properties }}
  {{- range $field, $inner := $value }}
    {{- if not (hasKey $schema.properties $field) }}
      {{- fail (printf "%s has no field %q: use %s" $name $field (keys $schema.properties | sortAlpha | join ", ")) }}
    {{- end }}
    {{- include "nodekeeper.refuseUnknownFields" (list (print $name "." $field) $inner (get $schema.properties $field)) }}
  {{- end }}
{{- else if and (kindIs "slice" $value) $schema.items }}
  {{- range $value }}{{ include "nodekeeper.refuseUnknownFields" (list $name . $schema.items) }}{{ end }}
{{- end }}
{{- end }}

{{/* The reboot's pod. Its image is node-refresh's, which has nsenter and which the reporter has pulled. */}}
{{- define "nodekeeper.rebootPod" }}
{{- $service := get .Subcharts "node-refresh" }}
{{- $command := list "nsenter" "-t" "1" "-m" "-u" "-i" "-n" "-p" "--" }}
{{- range .Values.reboots.command }}{{ $command = append $command (replace "$" "$$" .) }}{{ end }}
spec:
  hostPID: true
  # A sick node may have no pod network, and under pressure it admits only critical pods.
  hostNetwork: true
  priorityClassName: system-node-critical
  automountServiceAccountToken: false
  {{- with concat .Values.global.imagePullSecrets $service.Values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  containers:
    - name: reboot
      image: {{ include "nodekeeper.image" (dict "name" "node-refresh" "image" $service.Values.image "root" .) | quote }}
      imagePullPolicy: IfNotPresent
      command: {{ toJson $command }}
      securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0}
{{- end }}

{{/* For the chart's notes: what will happen, and when. */}}
{{- define "nodekeeper.rebootNotes" -}}
{{- $service := get .Subcharts "node-refresh" }}
{{- $spec := .Values.reboots.spec }}
{{- $labels := list }}
{{- range $key, $value := $spec.targetNodeLabels }}{{ $labels = append $labels (printf "%s=%v" $key $value) }}{{ end }}
{{- with $spec.targetNodeSelector }}{{ $labels = append $labels . }}{{ end }}
{{- $causes := list }}
{{- if dig "when" "rebootRequired" false $spec }}{{ $causes = list (print "it has the file " $service.Values.reporter.sentinel) }}{{ end }}
{{- range omit ($spec.when | default dict) "rebootRequired" | keys | sortAlpha }}{{ $causes = append $causes (print "it meets reboots.spec.when." .) }}{{ end }}
{{- $own := hasKey $service.Values.actions.job.templates "reboot" -}}
The NodeRefresh `reboots` looks after the nodes{{ with $labels }} with {{ join "," . }}{{ end }}.
  Which:   {{ with $causes }}a node is due when {{ join ", or " . }}{{ else }}every node, on the schedule in reboots.spec{{ end }}.
  What:    it is {{ ternary "cordoned but not drained" "drained" (eq (dig "drain" "evict" true $spec | toString) "false") }}, and then
           {{- if or $own (ne (dig "action" "template" "" $spec) "reboot") }} gets the action in reboots.spec.
           {{- else }} `{{ join " " .Values.reboots.command }}` runs on it.{{ end }}
  Pace:    at most {{ $spec.maxUnavailable | default 1 }} at a time.
  When:    {{ if $spec.suspend }}not while reboots.spec.suspend is set.
           {{- else if include "nodekeeper.isTrue" (dig "dryRun" false $service.Values.config) }}not while node-refresh is in a dry run.
           {{- else if $spec.window }}{{ with $spec.window }}{{ if .start }}from {{ .start }} to {{ .end }} {{ .timeZone | default "UTC" }}{{ else }}at any hour{{ end }}, on {{ .days | default (list "every day") | join ", " }}
           {{- with .except }}, but not on {{ join ", " . }}{{ end }}.{{ end }}
           {{- else }}as soon as a node is due, at any hour, starting now. reboots.spec.window limits that.{{ end }}

  nodekeeper plan reboots           # what it would do to each node
  nodekeeper pause --reason TEXT    # stop it
{{- if concat .Values.global.imagePullSecrets $service.Values.imagePullSecrets }}

Copy your image pull Secrets to the namespaces {{ $service.Values.reporter.namespace }} and {{ include "node-refresh.jobNamespace" $service }}.
{{- end }}
{{- end }}
