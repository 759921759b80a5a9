# Settings in camel case. See docs/myapp-operator.md.
config: {}

replicas: 2
image:
  # Default: <global.imageRegistry>/myapp-operator and global.imageTag.
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
resources:
  requests: {cpu: 20m, memory: 112Mi}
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
# For a control plane that can't reach pods, as on EKS with an overlay network. Both ports must then
# be free on the nodes.
hostNetwork: false
metricsPort: 8080

webhook:
  port: 8443
  timeoutSeconds: 10
  # Serve tls.crt and tls.key from your own Secret, named by config.webhookSecret, and leave
  # caBundle to you. By default the service issues and renews its own certificates.
  existingSecret: false
  certManager:
    enabled: false
    # Default: a CA of its own, which the chart has cert-manager create.
    issuerRef: {}
