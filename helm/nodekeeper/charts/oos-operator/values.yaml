# Settings in camel case. See docs/oos-operator.md.
config: {}

# All of these are in the release's namespace.
fence:
  # A Secret that lists each node's BMC under `key`. All of its keys appear in /etc/bmc.
  redfish:
    secretName: ""
    key: redfish.yaml
  # For the endpoint in config.fenceUrl: a Secret with the bearer token in the key `token`.
  secretName: ""
  # The CA of an https:// endpoint, from a Secret or a ConfigMap. Default: the system's CAs.
  ca:
    secretName: ""
    configMapName: ""
    key: ca.crt

replicas: 2
image:
  # Default: <global.imageRegistry>/oos-operator and global.imageTag.
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
resources:
  requests: {cpu: 20m, memory: 128Mi}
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
