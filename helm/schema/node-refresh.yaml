# Values of this subchart beyond those in service.yaml.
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
