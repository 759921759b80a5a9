{{/* Gives "true" if Helm is talking to a cluster, and so will run hooks at their times. */}}
{{- define "nodekeeper.seesCluster" -}}
{{- if lookup "v1" "Namespace" "" "default" }}true{{ end }}
{{- end }}

{{/*
A hook's Job, with an account of its own. It has a service's image, and is placed like its pods.
Takes a dict: root, name, when (the hook), deployment (the service's), container (fields such as
args), and grants (RBAC rules by namespace, where "" is the whole cluster).
*/}}
{{- define "nodekeeper.hookJob" }}
{{- $namespace := .root.Release.Namespace }}
{{- $name := .name }}
{{- $pod := .deployment.spec.template.spec }}
{{- $labels := dict "app.kubernetes.io/name" $name "app.kubernetes.io/instance" .root.Release.Name }}
{{- $annotations := dict "helm.sh/hook" .when "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := dict "name" $name "namespace" $namespace "labels" $labels "annotations" $annotations }}
{{- $container := merge (dict) .container (pick (first $pod.containers) "name" "image" "imagePullPolicy" "resources" "securityContext") }}
{{- /* Not the affinity to pods, which may name those that are gone by then. */}}
{{- $affinity := pick ($pod.affinity | default dict) "nodeAffinity" }}
{{- $pod = pick $pod "enableServiceLinks" "securityContext" "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with $affinity }}{{ $_ := set $pod "affinity" . }}{{ end }}
{{- /* It runs for seconds, and the only nodes that are up may be cordoned. */}}
{{- $cordon := dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" "effect" "NoSchedule" }}
{{- $_ := set $pod "tolerations" (append ($pod.tolerations | default list) $cordon | uniq) }}
{{- range $field, $value := dict "containers" (list $container) "restartPolicy" "Never" "serviceAccountName" $name }}
  {{- $_ := set $pod $field $value }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
{{- range $where, $rules := .grants }}
{{- $kind := ternary "ClusterRole" "Role" (empty $where) }}
{{- $role := set (omit $metadata "namespace") "name" (printf "%s-%s" $.root.Release.Name $name) }}
{{- with $where }}{{ $_ := set $role "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $role }}
rules: {{ toJson $rules }}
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
  {{- /* Status 2 means bad input, which another try won't mend. */}}
  podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [2]}}]}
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

{{/* Takes a list: a hook's grants, an object as KIND/NAMESPACE/NAME, and verbs. Adds that rule. */}}
{{- define "nodekeeper.grant" }}
{{- $grants := first . }}
{{- $parts := splitList "/" (index . 1) }}
{{- $kind := first $parts }}
{{- $group := get (dict "lease" "coordination.k8s.io" "daemonset" "apps" "noderefresh" "stable.example.com") $kind }}
{{- $plural := print $kind (ternary "es" "s" (hasSuffix "sh" $kind)) }}
{{- $namespace := ternary (index $parts 1) "" (eq (len $parts) 3) }}
{{- $rule := dict "apiGroups" (list $group) "resources" (list $plural) "resourceNames" (list (last $parts)) "verbs" (slice . 2) }}
{{- $_ := set $grants $namespace (append (get $grants $namespace | default list) $rule) }}
{{- end }}

{{/*
A Job that runs `<service> cleanup`. Takes a dict: root, name, rules, when (post-delete for an
uninstall, post-upgrade for a service that is switched off) and deployment (the service's).
*/}}
{{- define "nodekeeper.cleanupHook" }}
{{- $namespace := .root.Release.Namespace }}

{{- /* It looks for the service's pods in the release's namespace. It is never a dry run:
finalizers from before a dry run must go too. */}}
{{- $env := list (dict "name" "POD_NAMESPACE" "value" $namespace) }}
{{- $records := "default" }}
{{- $home := $namespace }}
{{- range (first .deployment.spec.template.spec.containers).env }}
  {{- if not (has .name (list "POD_NAMESPACE" "DRY_RUN")) }}{{ $env = append $env . }}{{ end }}
  {{- if eq .name "CONFIGMAP_NAMESPACE" }}{{ $records = .value }}{{ end }}
  {{- if and (eq .name "POD_NAMESPACE") .value }}{{ $home = .value }}{{ end }}
{{- end }}
{{- $grants := dict "" .rules.cluster $namespace (list (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list"))) }}
{{- with .rules.records }}{{ $_ := set $grants $records (concat (get $grants $records | default list) .) }}{{ end }}

{{- $leftovers := dig "metadata" "annotations" "nodekeeper.io/deleted-by-cleanup" "" .deployment | splitList "," | compact }}
{{- $stopped := print "app.kubernetes.io/name=" .name }}
{{- if eq .when "post-delete" }}
  {{- /* Only an uninstall ends the pause, and only once no controller is left to act on that. */}}
  {{- $leftovers = append $leftovers (printf "configmap/%s/nodekeeper-pause" $home) }}
  {{- $stopped = "app.kubernetes.io/part-of=nodekeeper" }}
{{- end }}
{{- $args := list "cleanup" "--after-pods" (printf "%s,app.kubernetes.io/instance=%s" $stopped .root.Release.Name) }}
{{- range $leftovers }}
  {{- $args = append $args (print "--delete=" .) }}
  {{- include "nodekeeper.grant" (list $grants . "delete") }}
{{- end }}
{{- include "nodekeeper.hookJob" (merge (dict "name" (print .name "-cleanup") "container" (dict "env" $env "args" $args) "grants" $grants) (pick . "root" "when" "deployment")) }}
{{- end }}
