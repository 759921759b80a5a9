# Each service's values are in charts/<service>/values.yaml, and its settings in docs/<service>.md.

global:
  imageRegistry: localhost/nodekeeper
  # Default: the chart's appVersion.
  imageTag: ""
  imagePullSecrets: []
  # For every service and its cleanup Job. A service's own values of these names go on top.
  priorityClassName: ""
  tolerations: []
  nodeSelector: {kubernetes.io/os: linux}
  # The `restricted` Pod Security profile. null removes a field, or a whole context.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 1001
    runAsGroup: 1001
    fsGroup: 1001
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

taint-preserver:
  enabled: true
ds-taint-manager:
  enabled: true
oos-operator:
  enabled: true
node-refresh:
  enabled: true
myapp-operator:
  enabled: true

reboots:
  # Drain and reboot each node that has the file node-refresh.reporter.sentinel. This installs the
  # reporter, the Job template `reboot`, and a NodeRefresh named `reboots`.
  enabled: false
  # It runs on the host, as root.
  command: [systemctl, reboot]
  # The NodeRefresh's spec. What you give is merged into this, and null removes a field.
  spec:
    targetNodeLabels: {kubernetes.io/os: linux}
    when: {rebootRequired: true}
    action: {type: Job, template: reboot, expectReboot: true, timeoutSeconds: 900}

disruptionBudgets:
  # A PodDisruptionBudget for each service. auto: only where an evicted replica is known to have a
  # place, since a budget would hang the drain of a lone node. Or true, or false.
  enabled: auto

crds:
  # false leaves existing CRDs alone.
  enabled: true

access:
  # The roles nodekeeper-viewer and nodekeeper-operator, which you bind to people. See docs/access.md.
  # Their names are fixed, so only one release in a cluster can have them.
  enabled: true

admissionPolicies:
  # Hold each service's account to its own changes, and keep the names in `requested-by` and in the
  # pause true. auto: on Kubernetes 1.30 and newer, which have ValidatingAdmissionPolicy. Or true, or false.
  enabled: auto
  guardTaints:
    # Refuse anyone's out-of-service taint on a Ready node.
    enabled: false
    # Taints whose keys start so may be removed only by these groups.
    prefixes: []
    groups: []

cleanup:
  # Jobs that remove our finalizers and cordons after an uninstall, or once a service is off.
  # auto: when Helm talks to a cluster. always: for Argo CD. never: run `cleanup` yourself.
  hooks: auto

notify:
  # A Secret in the release's namespace that holds the URL to which messages are posted.
  secretName: ""
  key: url
  # slack (the default; Mattermost reads it too) or json.
  format: ""
  # Also post what is done to each node.
  everyNode: false

monitoring:
  # Labels by which your Prometheus selects the ServiceMonitor and the rules.
  labels: {}
  serviceMonitor:
    enabled: false
    interval: 30s
  prometheusRule:
    enabled: false
    # Where docs/runbooks.md is published. Each alert links to its section there.
    runbookUrl: docs/runbooks.md
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

networkPolicy:
  enabled: false
  # Peers that may reach the metrics port. Empty: any pod in the cluster.
  metricsFrom: []
