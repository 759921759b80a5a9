# Values of the umbrella chart. Each subchart checks its own.
global:
  type: object
  properties:
    imageRegistry: {type: string, pattern: '^[A-Za-z0-9][-A-Za-z0-9_.:/]*[A-Za-z0-9]$'}
    imageTag: {type: [string, integer], pattern: '^([A-Za-z0-9_][-A-Za-z0-9_.]*)?$'}
    imagePullSecrets:
      type: array
      items: {type: object, required: [name], additionalProperties: false, properties: {name: {type: string}}}
    priorityClassName: {type: string}
    tolerations: {type: array, items: {type: object}}
    nodeSelector: {type: [object, "null"], additionalProperties: {type: [string, "null"]}}
    podSecurityContext: {type: [object, "null"]}
    securityContext: {type: [object, "null"]}
  additionalProperties: false
library: {type: object}
taint-preserver: &service {type: object, properties: {enabled: {type: boolean}}}
ds-taint-manager: *service
oos-operator: *service
node-refresh: *service
myapp-operator: *service
crds: &switch
  type: object
  additionalProperties: false
  properties:
    enabled: {type: boolean}
access: *switch
admissionPolicies:
  type: object
  additionalProperties: false
  properties:
    enabled: &auto {enum: [auto, true, false, "true", "false"]}
    guardTaints:
      type: object
      additionalProperties: false
      properties:
        enabled: {type: boolean}
        prefixes: {type: array, items: {type: string, pattern: '^[-A-Za-z0-9_./]+$'}}
        groups: {type: array, items: {type: string, pattern: '^[ -~]+$'}}
disruptionBudgets:
  type: object
  additionalProperties: false
  properties:
    enabled: *auto
reboots:
  type: object
  additionalProperties: false
  properties:
    enabled: {type: boolean}
    command: {type: array, minItems: 1, items: {type: string}}
    # A template checks its fields against the CRD.
    spec: {type: object}
cleanup:
  type: object
  additionalProperties: false
  properties:
    hooks: {enum: [auto, always, never]}
notify:
  type: object
  additionalProperties: false
  properties:
    secretName: {type: string, maxLength: 253, pattern: "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"}
    key: {type: string, pattern: "^[-._a-zA-Z0-9]+$"}
    format: {enum: ["", slack, json]}
    everyNode: {type: boolean}
monitoring:
  type: object
  additionalProperties: false
  properties:
    labels: &strings {type: object, additionalProperties: {type: string}}
    serviceMonitor:
      type: object
      additionalProperties: false
      properties:
        enabled: {type: boolean}
        interval: {type: string, pattern: '^([0-9]+(h|m|s))+$'}
    prometheusRule:
      type: object
      additionalProperties: false
      properties:
        enabled: {type: boolean}
        runbookUrl: {type: string}
    dashboard:
      type: object
      additionalProperties: false
      properties:
        enabled: {type: boolean}
        labels: *strings
networkPolicy:
  type: object
  additionalProperties: false
  properties:
    enabled: {type: boolean}
    metricsFrom: {type: array, items: {type: object}}
