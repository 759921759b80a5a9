# Settings in camel case. See docs/ds-taint-manager.md.
config: {}

replicas: 2
image:
  # Default: <global.imageRegistry>/ds-taint-manager and global.imageTag.
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
resources:
  requests: {cpu: 20m, memory: 176Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
affinity: {}
# Added to the toleration of the startup taint.
tolerations: []
# Default: the replicas run on different nodes.
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []
