# A property that has `like` gets the rest of its schema from the one of that name in crd.yaml.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemaintenances.nodekeeper.io
spec:
  group: nodekeeper.io
  scope: Cluster
  names: {kind: NodeMaintenance, plural: nodemaintenances, singular: nodemaintenance}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.nodeName}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Reason, type: string, jsonPath: .spec.reason}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - name: Message
          type: string
          priority: 1
          jsonPath: .status.conditions[?(@.type=="Progressing")].message
      schema:
        openAPIV3Schema:
          description: Drains one node, and then holds it or runs an action on it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [nodeName]
              x-kubernetes-validations:
                - rule: has(self.action) == has(oldSelf.action)
                  message: an action can't be added or removed; create another NodeMaintenance
              properties:
                nodeName:
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: nodeName can't be changed; create another NodeMaintenance
                    - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: use the name of a Node, in lower-case letters, digits, '-' and '.'
                reason:
                  description: Why, for the next person.
                  type: string
                  maxLength: 256
                durationSeconds:
                  description: How long it is expected to take from its creation. Past that there is a Warning, and never an uncordon.
                  type: integer
                  minimum: 1
                  maximum: 999999999
                urgent:
                  description: Pass the pools' budgets, health checks, room and the pause. Never a disruption budget.
                  type: boolean
                  default: false
                drain: {like: NodeRefresh}
                action:
                  like: NodeRefresh
                  description: Run once the node is drained, which is then given back. Without one, it is held until this object is deleted.
                  default: null
                  nullable: true
                silence: {like: NodeRefresh}
            status:
              type: object
              properties:
                phase:
                  description: Pending, Draining, Held, Acting, Settling, Complete or Failed.
                  type: string
                observedGeneration: {like: NodeRefresh}
                conditions: {like: NodeRefresh}
                cycle: {like: NodeRefresh, description: Its attempts.}
                nodes: {like: NodeRefresh}
