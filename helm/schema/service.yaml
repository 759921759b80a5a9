# Values that every subchart has. `make generate` adds `config` from the service's settings.
enabled: {type: boolean}
global: {type: object}
replicas: {type: integer, minimum: 0}
image:
  type: object
  additionalProperties: false
  properties:
    repository: {type: string}
    tag: {type: [string, integer], pattern: '^([A-Za-z0-9_][-A-Za-z0-9_.]*(@sha256:[0-9a-f]{64})?)?$'}
    pullPolicy: {enum: [Always, IfNotPresent, Never]}
imagePullSecrets:
  type: array
  items: {type: object, required: [name], additionalProperties: false, properties: {name: {type: string}}}
resources:
  type: object
  additionalProperties: false
  properties:
    requests: &quantities
      type: object
      additionalProperties: {type: [string, number], pattern: '^[0-9.]+(e[0-9]+|[mkMGTPE]|[KMGTPE]i)?$'}
    limits: *quantities
nodeSelector: &strings {type: object, additionalProperties: {type: string}}
affinity:
  type: object
  additionalProperties: false
  properties:
    nodeAffinity: {type: object}
    podAffinity: {type: object}
    podAntiAffinity: {type: object}
tolerations:
  type: array
  items:
    type: object
    additionalProperties: false
    properties:
      key: {type: string}
      operator: {enum: [Exists, Equal]}
      value: {type: string}
      effect: {enum: ["", NoSchedule, PreferNoSchedule, NoExecute]}
      tolerationSeconds: {type: integer}
topologySpreadConstraints:
  type: array
  items: {type: object, required: [maxSkew, topologyKey, whenUnsatisfiable]}
podSecurityContext: {type: object}
securityContext: {type: object}
priorityClassName: {type: string}
podLabels: *strings
podAnnotations: *strings
extraEnv:
  type: array
  items:
    type: object
    required: [name]
    additionalProperties: false
    properties:
      name:
        type: string
        description: The chart's wiring and RBAC follow from these settings, so set them under config.
        not:
          enum: [DRY_RUN, TAINT_KEY, TEMPORARY_TAINTS, LASTING_TAINTS, WAIT_FOR_RESTORE, CONFIGMAP_NAMESPACE, LEADER_ELECT, LEASE_NAME, POD_NAMESPACE]
      value: {type: string}
      valueFrom: {type: object}
