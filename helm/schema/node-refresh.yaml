# Values of this subchart beyond those in service.yaml.
tolerateCordon: {type: boolean}
surge: &switch
  type: object
  additionalProperties: false
  properties:
    enabled: {type: boolean}
actions:
  type: object
  additionalProperties: false
  properties:
    delete: *switch
    job:
      type: object
      additionalProperties: false
      properties:
        enabled: {type: boolean}
        createNamespace: {type: boolean}
        templates:
          type: object
          propertyNames:
            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
            maxLength: 253
          additionalProperties:
            type: object
            additionalProperties: false
            required: [spec]
            properties:
              metadata: {type: object}
              spec:
                type: object
                required: [containers]
                properties:
                  containers: {type: array, minItems: 1}
prometheus: &server
  type: object
  additionalProperties: false
  properties:
    secretName: &name {type: string, maxLength: 253, pattern: "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"}
    ca:
      type: object
      additionalProperties: false
      properties:
        secretName: *name
        configMapName: *name
        key: {type: string, pattern: "^[-._a-zA-Z0-9]+$"}
alertmanager: *server
reporter:
  type: object
  additionalProperties: false
  properties:
    enabled: {type: boolean}
    sentinel: {type: string, pattern: '^(/\.?[-\w@+][-\w@+.]*){2,}$'}
    namespace: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
    createNamespace: {type: boolean}
    withoutPolicy: {type: boolean}
    nodeSelector: {type: object, additionalProperties: {type: string}}
    tolerations: {type: array, items: {type: object}}
    priorityClassName: {type: string}
    resources: {type: object}
