# Values of this subchart beyond those in service.yaml.
hostNetwork: {type: boolean}
metricsPort: &port {type: integer, minimum: 1024, maximum: 65535}
webhook:
  type: object
  additionalProperties: false
  properties:
    port: *port
    timeoutSeconds: {type: integer, minimum: 1, maximum: 30}
    existingSecret: {type: boolean}
    certManager:
      type: object
      additionalProperties: false
      properties:
        enabled: {type: boolean}
        issuerRef:
          type: object
          additionalProperties: false
          anyOf: [{maxProperties: 0}, {required: [name]}]
          properties:
            name: {type: string}
            kind: {type: string}
            group: {type: string}
