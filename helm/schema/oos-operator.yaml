# Values of this subchart beyond those in service.yaml.
fence:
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
        key: &key {type: string, pattern: "^[-._a-zA-Z0-9]+$"}
    redfish:
      type: object
      additionalProperties: false
      properties:
        secretName: *name
        key: *key
