# Settings in camel case. See docs/node-refresh.md.
config: {}

# Each `enabled` grants permissions and starts nothing: a NodeRefresh still has to ask.
actions:
  job:
    enabled: false
    # Pod templates by name, for `action.template`. See examples/node-refresh/values-reboot.yaml.
    templates: {}
    # Off if config.jobNamespace names a namespace that you manage.
    createNamespace: true
  delete:
    enabled: false
surge:
  enabled: false

# A DaemonSet that keeps each Node's condition RebootRequired true to a file, for when.rebootRequired.
reporter:
  enabled: false
  sentinel: /var/run/reboot-required
  # Its own, because Pod Security's `baseline` forbids even a read-only hostPath.
  namespace: nodekeeper-reporter
  createNamespace: true
  # Install it even where no admission policy can keep its token from changing any Node's status.
  withoutPolicy: false
  # It belongs on every node, so global.nodeSelector and global.tolerations don't apply.
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  priorityClassName: ""
  resources:
    requests: {cpu: 1m, memory: 24Mi}
    limits: {memory: 48Mi}

# For the servers in config.prometheusUrl and config.alertmanagerUrl, in the release's namespace:
# a Secret with a bearer token in the key `token`, and a CA from a Secret or a ConfigMap.
prometheus:
  secretName: ""
  ca: {secretName: "", configMapName: "", key: ca.crt}
alertmanager:
  secretName: ""
  ca: {secretName: "", configMapName: "", key: ca.crt}

replicas: 2
image:
  # Default: <global.imageRegistry>/node-refresh and global.imageTag.
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
resources:
  requests: {cpu: 20m, memory: 256Mi}
  limits: {memory: 768Mi}
nodeSelector: {}
affinity: {}
# Let its pods start on a cordoned node, which clusters of one or two nodes need. See docs/install.md.
tolerateCordon: true
# Added to the toleration of the startup taint.
tolerations: []
# Default: the replicas run on different nodes.
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []
