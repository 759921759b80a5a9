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
        - {name: Cause, type: string, jsonPath: .status.cause}
        - {name: Result, type: string, jsonPath: .status.result}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Reason, type: string, priority: 1, jsonPath: .spec.reason}
        - name: Message
          type: string
          priority: 1
          jsonPath: .status.conditions[?(@.type=="Progressing")].message
      schema:
        openAPIV3Schema:
          description: The work on one node. It drains the node, and then holds it or runs an action on it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [nodeName]
              x-kubernetes-validations:
                - rule: has(self.action) == has(oldSelf.action)
                  message: an action can't be added or removed; create another NodeMaintenance
                - rule: "!has(self.drain.evict) || self.drain.evict || (has(self.action) && self.action.type != 'Delete')"
                  message: drain.evict can't be false for a hold, or with the action Delete
              properties:
                nodeName:
                  description: The Node to work on. It can't be changed.
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: nodeName can't be changed; create another NodeMaintenance
                    - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: use the name of a Node, in lower-case letters, digits, '-' and '.'
                reason:
                  description: Why the work is done, for the next person.
                  type: string
                  maxLength: 256
                durationSeconds:
                  description: How long it is expected to take, from the moment that the node is held. Past that there is a Warning, and never an uncordon.
                  type: integer
                  minimum: 1
                  maximum: 999999999
                urgent:
                  description: Don't wait for the pools' budgets, health checks, room or the pause. PodDisruptionBudgets still apply.
                  type: boolean
                  default: false
                drain: {like: NodeRefresh, description: "How pods are moved off the node, as in a NodeRefresh."}
                action:
                  like: NodeRefresh
                  description: What is done to the drained node, as in a NodeRefresh. Without one, the node is held until this object is deleted.
                  default: null
                  nullable: true
                silence: {like: NodeRefresh, description: "An Alertmanager silence for the node's alerts, as in a NodeRefresh."}
                refresh:
                  description: The NodeRefresh that created it, and why. Leave it out of your own requests.
                  type: object
                  required: [name, uid]
                  properties:
                    name: {type: string}
                    uid: {type: string}
                    cycle: {type: string}
                    cause: {type: string}
                    generation: {type: integer, format: int64}
                    request: {type: string, description: Its refresh-now annotation at the time.}
                    when: {type: object, x-kubernetes-preserve-unknown-fields: true, description: Its `when` at the time.}
                    dueSince: &time {type: string, format: date-time}
                    attempts: {type: integer, description: How many drains were undone in a row before this one.}
                    exhausted: {type: boolean, description: "The loop guard has left no action, so the node is drained and then fails."}
            status:
              type: object
              properties:
                phase:
                  description: Pending, Draining, Held, Acting, Settling, Complete, Failed or Skipped.
                  type: string
                step:
                  description: The finer step behind the phase.
                  type: string
                  enum: &steps [Pending, Admitted, Draining, Detaching, Held, Acting, Cancelling, Verifying, Failed, Recovering, Finished]
                since: {type: string, format: date-time, description: When this step's timeout began to run.}
                steps:
                  description: When each step began.
                  type: array
                  items:
                    type: object
                    required: [name, time]
                    properties: {name: {type: string, enum: *steps}, time: *time}
                cause: {type: string, description: "A field of `when`, or schedule, refresh-now, hold or request."}
                result: {type: string, description: "Succeeded, Failed or Skipped."}
                outcome:
                  description: How the work ended, and why. It becomes the result once the workloads have recovered.
                  type: object
                  required: [result, reason, message, time]
                  properties: {result: {type: string}, reason: {type: string}, message: {type: string}, time: *time}
                observedGeneration: {like: NodeRefresh}
                conditions: {like: NodeRefresh}
                runs:
                  description: Each action that was run on the node, with its times, its Job, its exit status and the boot IDs.
                  type: array
                  items:
                    type: object
                    required: [action, startTime]
                    properties:
                      action: {type: object, x-kubernetes-preserve-unknown-fields: true}
                      startTime: *time
                      doneTime: *time
                      job:
                        type: object
                        required: [namespace, name]
                        properties: {namespace: {type: string}, name: {type: string}, uid: {type: string}}
                      exitCode: {type: integer}
                      waiting: {type: string, description: Why the Job's pod has not started.}
                      bootID: {type: string, description: The boot in which it began.}
                      newBootID: {type: string}
                      daemons: &texts {type: array, items: {type: string}}
                      failure: {type: string}
                      cancelled: {type: string}
                workloads:
                  description: The workloads that had pods on the node, and how many ready pods each must have again.
                  type: array
                  items:
                    type: object
                    required: [kind, namespace, name]
                    properties:
                      apiVersion: {type: string, description: Left out for apps/v1.}
                      kind: {type: string}
                      namespace: {type: string}
                      name: {type: string}
                      ready: {type: integer}
                      pods: {type: integer, description: How many of its pods on the node ignore a cordon.}
                      evicted: *texts
                      instances: *texts
                daemons:
                  description: The DaemonSets and static pods that were ready on the node.
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties: {name: {type: string}, bootID: {type: string}, instances: *texts}
                podsLeft: {type: array, items: {type: string}, description: "The pods that return after each eviction, and so stay."}
                nodeUid: {type: string}
                bootID: {type: string, description: The boot in which the node was cordoned.}
                zone: {type: string}
                controlPlane: {type: boolean}
                wasCordoned: {type: boolean, description: "Someone else had cordoned the node, so it stays cordoned."}
                pools: {type: array, items: {type: string}, description: The NodeRefreshes whose budget it uses.}
                queued: {type: boolean, description: "It waits only for the budget or the pause, ahead of routine work."}
                paused: {type: boolean}
                late: {type: boolean, description: Its workloads have missed their timeout.}
                failedUnseen: {type: boolean, description: "It failed after its deletion was asked for, so it stays until a skip or an uncordon."}
                recovered: {type: boolean, description: The workloads of a failed one are no longer awaited.}
                attempts: {type: integer, description: How many drains in a row were undone.}
                retry: {type: string, description: The retry annotation that it has answered.}
                firstRun: {type: integer, description: Where in `runs` the latest retry begins.}
                cordonTime: *time
                holdTime: *time
                releaseTime: *time
                cycle: {like: NodeRefresh, description: The status of earlier releases. The upgrade reads it.}
                nodes: {like: NodeRefresh, description: The status of earlier releases. The upgrade reads it.}
