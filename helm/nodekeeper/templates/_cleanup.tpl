{{/*
A Job that runs `<service> cleanup`, with an account of its own, since the service's is gone by
then. Takes a dict: root, name, rules, when (the hook) and deployment (the service's).
*/}}
{{- define "nodekeeper.cleanupHook" }}
{{- $namespace := .root.Release.Namespace }}
{{- $name := printf "%s-cleanup" .name }}
{{- $pod := .deployment.spec.template.spec }}
{{- $container := first $pod.containers }}
{{- $labels := dict "app.kubernetes.io/name" $name "app.kubernetes.io/instance" .root.Release.Name }}
{{- $annotations := dict "helm.sh/hook" .when "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := dict "name" $name "namespace" $namespace "labels" $labels "annotations" $annotations }}

{{- /* It looks for the service's pods in the release's namespace. It is never a dry run:
finalizers from before a dry run must go too. */}}
{{- $env := list (dict "name" "POD_NAMESPACE" "value" $namespace) }}
{{- $records := "default" }}
{{- range $container.env }}
  {{- if not (has .name (list "POD_NAMESPACE" "DRY_RUN")) }}{{ $env = append $env . }}{{ end }}
  {{- if eq .name "CONFIGMAP_NAMESPACE" }}{{ $records = .value }}{{ end }}
{{- end }}
{{- $selector := printf "app.kubernetes.io/name=%s,app.kubernetes.io/instance=%s" .name .root.Release.Name }}
{{- $container = merge (dict "env" $env "args" (list "cleanup" "--after-pods" $selector)) (pick $container "name" "image" "imagePullPolicy" "resources" "securityContext") }}
{{- /* Not the affinity to pods, which may name those that are gone by then. */}}
{{- $affinity := pick ($pod.affinity | default dict) "nodeAffinity" }}
{{- $pod = pick $pod "enableServiceLinks" "securityContext" "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with $affinity }}{{ $_ := set $pod "affinity" . }}{{ end }}
{{- range $field, $value := dict "containers" (list $container) "restartPolicy" "Never" "serviceAccountName" $name }}
  {{- $_ := set $pod $field $value }}
{{- end }}

{{- $pods := list (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list")) }}
{{- $grants := list (list "" "" .rules.cluster) (list $namespace "-pods" $pods) }}
{{- with .rules.records }}{{ $grants = append $grants (list $records "-records" .) }}{{ end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
{{- range $grant := $grants }}
{{- $kind := ternary "ClusterRole" "Role" (empty (index $grant 0)) }}
{{- $role := omit $metadata "namespace" }}
{{- $_ := set $role "name" (printf "%s-%s%s" $.root.Release.Name $name (index $grant 1)) }}
{{- with index $grant 0 }}{{ $_ := set $role "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $role }}
rules: {{ index $grant 2 | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role.name | quote }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace | quote }}}]
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{ merge (dict "annotations" (dict "helm.sh/hook-weight" "1")) $metadata | toJson }}
spec:
  backoffLimit: 3
  template:
    metadata:
      {{- /* Meshes and policies go by the user's labels and annotations. Scrapers go by part-of. */}}
      {{- $own := .deployment.spec.template.metadata }}
      labels: {{ merge (dict) $labels (omit $own.labels "app.kubernetes.io/part-of") | toJson }}
      {{- with $own.annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec: {{- toYaml $pod | nindent 6 }}
{{- end }}
