apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderefreshes.stable.example.com
spec:
  group: stable.example.com
  scope: Cluster
  names: {kind: NodeRefresh, plural: noderefreshes, singular: noderefresh, shortNames: [nr]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Node, type: string, jsonPath: .status.currentNode}
        - {name: Progress, type: string, jsonPath: .status.progress}
        - name: UpToDate
          type: string
          priority: 1
          jsonPath: .status.conditions[?(@.type=="UpToDate")].status
        - {name: Last, type: date, jsonPath: .status.lastRefreshTimestamp}
        # A date column can't show the future.
        - {name: Next, type: string, jsonPath: .status.nextRefreshTimestamp}
        - name: Message
          type: string
          priority: 1
          jsonPath: .status.conditions[?(@.type=="Progressing")].message
      schema:
        openAPIV3Schema:
          description: Drains and renews the nodes of a pool, on a schedule or when they need it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [targetNodeLabels]
              x-kubernetes-validations:
                - rule: >-
                    !has(self.escalation) || self.escalation.all(a,
                    (a.type != self.action.type || has(a.template) && has(self.action.template) && a.template != self.action.template)
                    && self.escalation.exists_one(b, a.type == b.type && (!has(a.template) || !has(b.template) || a.template == b.template)))
                  message: escalation repeats an action, and each runs only once
                - rule: >-
                    !has(self.drain.evict) || self.drain.evict || (self.action.type != 'Delete'
                    && (!has(self.escalation) || self.escalation.all(a, a.type != 'Delete')))
                  message: drain.evict can't be false with the action Delete
              properties:
                targetNodeLabels:
                  description: The pool is the nodes with all of these labels. Empty selects nothing.
                  type: object
                  additionalProperties: {type: string}
                targetNodeSelector:
                  description: A label selector as kubectl takes it. It narrows targetNodeLabels.
                  type: string
                  maxLength: 1024
                  x-kubernetes-validations: &selector
                    - rule: self.matches('^( *(! *([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?( *(==?|!=) *([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?| *[<>] *[0-9]+| +(in|notin) *[(][-A-Za-z0-9_., ]*[)])?) *(,|$))*$')
                      message: use a label selector such as app=backup,tier in (a,b),!spot
                after:
                  description: No node starts until these NodeRefreshes are UpToDate.
                  type: array
                  maxItems: 16
                  items:
                    type: string
                    maxLength: 253
                    pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                deadlineSeconds:
                  description: >-
                    This long after a node was first found due, its pods can no longer put it off with
                    do-not-disrupt or as Jobs. It overrides nothing else.
                  type: integer
                  minimum: 1
                  maximum: 999999999
                refreshScheduleDays:
                  description: Days from the end of one cycle to the start of the next.
                  type: integer
                  minimum: 1
                  maximum: 36500
                  default: 3
                nodeCooldownSeconds:
                  description: The wait between one node and the next.
                  type: integer
                  minimum: 0
                  maximum: 999999999
                  default: 300
                suspend:
                  description: Start no further node. A node in progress is finished.
                  type: boolean
                  default: false
                maxUnavailable:
                  description: >-
                    How many of the pool's nodes may be down or being refreshed, as a number or a
                    percentage. Unset, one node in the whole cluster is refreshed at a time.
                  x-kubernetes-int-or-string: true
                  x-kubernetes-validations: &share
                    - rule: "type(self) == int ? self >= 1 : self.matches('^(100|[1-9][0-9]?)%$')"
                      message: use a number of at least 1 without quotes, or a percentage from 1% to 100%
                workloadReadyTimeoutSeconds:
                  description: How long moved workloads may take to recover before the cycle fails.
                  type: integer
                  minimum: 1
                  maximum: 999999999
                  default: 600
                window:
                  description: When nodes may start. Unset, they may start at any time.
                  type: object
                  x-kubernetes-validations:
                    - rule: has(self.start) == has(self.end) && (has(self.start) || has(self.except))
                      message: a window needs both start and end, or except, or all three
                  properties:
                    except:
                      description: >-
                        Freezes, in the window's time zone. Each is a date such as 2027-04-02, or a
                        range that includes both ends, such as 2026-12-20/2027-01-04.
                      type: array
                      minItems: 1
                      maxItems: 64
                      items:
                        type: string
                        maxLength: 32
                        x-kubernetes-validations:
                          - rule: >-
                              self.matches('^[12][0-9]{3}-[0-9]{2}-[0-9]{2}(/[12][0-9]{3}-[0-9]{2}-[0-9]{2})?$')
                              && timestamp(self.substring(0, 10) + 'T00:00:00Z')
                              <= timestamp(self.substring(size(self) - 10) + 'T00:00:00Z')
                            message: use a date such as 2027-04-02, or a range such as 2026-12-20/2027-01-04
                    days:
                      description: The days on which it opens. Unset, it opens every day.
                      type: array
                      minItems: 1
                      maxItems: 14
                      items:
                        type: string
                        maxLength: 32
                        x-kubernetes-validations:
                          - rule: self.matches('^(?i)(mon(day)?|tue(s|sday)?|wed(nesday)?|thu(r|rs|rsday)?|fri(day)?|sat(urday)?|sun(day)?)$')
                            message: use a day of the week, such as Sat or Saturday
                    start: &time
                      description: A time of day, such as "22:00". An end that is not after the start is on the next day.
                      type: string
                      maxLength: 32
                      x-kubernetes-validations:
                        - rule: self.matches('^([01]?[0-9]|2[0-3]):[0-5][0-9]$')
                          message: use a time from "00:00" to "23:59"
                    end: *time
                    timeZone:
                      description: An IANA time zone, such as Europe/Berlin.
                      type: string
                      maxLength: 64
                      default: UTC
                      x-kubernetes-validations:
                        - rule: self != '' && !self.contains(':') && timestamp('2025-01-01T00:00:00Z').getHours(self) >= 0
                          message: use an IANA time zone, such as Europe/Berlin
                    strict:
                      description: Begin no action outside the window either, and undo a drain that outlasts it.
                      type: boolean
                      default: false
                canary:
                  description: The first nodes of each cycle go one at a time, and the rest wait to see how they fare.
                  type: object
                  properties:
                    nodes:
                      description: How many nodes are canaries.
                      type: integer
                      minimum: 1
                      maximum: 50
                      default: 1
                    soakSeconds:
                      description: How long the canaries and their DaemonSets must stay ready before the rest start.
                      type: integer
                      minimum: 0
                      maximum: 999999999
                      default: 1800
                    approval:
                      description: The rest also wait for `nodekeeper approve`, in each cycle.
                      type: boolean
                      default: false
                zoneByZone:
                  description: All nodes in progress are in one zone.
                  type: boolean
                  default: false
                drain:
                  description: How pods are moved off a node.
                  type: object
                  default: {}
                  x-kubernetes-validations:
                    - rule: "!has(self.leaveLoadBalancersSeconds) || self.leaveLoadBalancersSeconds < self.timeoutSeconds"
                      message: leaveLoadBalancersSeconds must be less than timeoutSeconds, which includes it
                  properties:
                    timeoutSeconds:
                      description: A drain that takes longer is undone, and tried again later.
                      type: integer
                      minimum: 1
                      maximum: 999999999
                      default: 900
                    evict:
                      description: >-
                        False cordons the node and acts without evicting, which passes over
                        PodDisruptionBudgets. It is for a cluster of one node. Unset, it is true.
                      type: boolean
                    evictJobs:
                      description: Also evict the pod of a Job that has no retry left. Otherwise its node waits for it.
                      type: boolean
                    evictBarePods:
                      description: Evict pods that no controller would replace. Otherwise they block their node.
                      type: boolean
                      default: false
                    evictEmptyDir:
                      description: >-
                        True evicts every pod with an emptyDir, and false none. Unset, only a
                        StatefulSet's pod with an emptyDir on disk and no persistent volume blocks its node.
                      type: boolean
                    surge:
                      description: Move single-replica Deployments by a rolling restart. Needs the chart's surge.enabled.
                      type: boolean
                      default: false
                    requireRoom:
                      description: >-
                        A node waits if a workload would be left with no ready pod and no place
                        (LastReplica), or if any pod would have no place (All). Unset, it is None for
                        Karpenter's nodes and LastReplica for the others.
                      type: string
                      enum: [LastReplica, All, None]
                    waitForJobs:
                      description: After the cordon, let the pods of Jobs finish before anything is evicted.
                      type: boolean
                      default: false
                    waitForPods:
                      description: After the cordon, let the pods that this label selector matches finish before anything is evicted.
                      type: string
                      maxLength: 1024
                      x-kubernetes-validations: *selector
                    leaveLoadBalancersSeconds:
                      description: Label the node out of load balancers, and wait this long before evicting.
                      type: integer
                      minimum: 0
                      maximum: 999999999
                      default: 0
                action:
                  description: What is done to a node once it is drained.
                  type: object
                  default: {type: Uncordon}
                  x-kubernetes-validations: &actionRules
                    - rule: self.type != 'Job' || has(self.template)
                      message: type Job needs a template, one of the chart's actions.job.templates
                    - rule: self.type == 'Job' || !(has(self.template) || (has(self.expectReboot) && self.expectReboot))
                      message: template and expectReboot need type Job
                  properties: &actionFields
                    type:
                      description: Uncordon gives the node back at once, Job runs a Job on it, and Delete has Karpenter remove it.
                      type: string
                      maxLength: 16
                      enum: [Uncordon, Job, Delete]
                      default: Uncordon
                    timeoutSeconds:
                      description: An action that takes longer has failed, and its node stays cordoned.
                      type: integer
                      minimum: 1
                      maximum: 999999999
                      default: 1800
                    template:
                      description: The name of a PodTemplate in the controller's JOB_NAMESPACE.
                      type: string
                      maxLength: 253
                      x-kubernetes-validations:
                        - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                          message: use the name of a PodTemplate, in lower-case letters, digits, '-' and '.'
                    expectReboot:
                      description: Success is a new boot ID. The reboot may kill the Job, but an exit status of 1 to 127 is a failure.
                      type: boolean
                escalation:
                  description: More actions, with the fields of `action`. They are tried in order while an action fails or leaves its node due.
                  type: array
                  maxItems: 4
                  x-kubernetes-validations:
                    - rule: self.all(a, a.type != 'Uncordon')
                      message: each entry of escalation needs type Job or Delete
                  items:
                    type: object
                    x-kubernetes-validations: *actionRules
                    properties: *actionFields
                maxFailures:
                  description: This many failed nodes stay cordoned without using the budget. One more stops the cycle.
                  type: integer
                  minimum: 0
                  maximum: 100
                  default: 0
                when:
                  description: Any one of these makes a node due. With it, the schedule plays no part.
                  type: object
                  x-kubernetes-validations:
                    - rule: >-
                        has(self.rebootRequired) && self.rebootRequired || has(self.olderThanDays)
                        || has(self.labels) || has(self.nodeInfoDiffers) || has(self.conditions)
                      message: "when needs rebootRequired: true, olderThanDays, labels, nodeInfoDiffers or conditions; leave it out to go by the schedule"
                  properties:
                    rebootRequired:
                      description: The node has the condition RebootRequired or kured.dev/reboot-required.
                      type: boolean
                    olderThanDays:
                      description: The node was created, or last had this NodeRefresh's action, more than this many days ago.
                      type: integer
                      minimum: 1
                      maximum: 36500
                    labels:
                      description: The node has all of these labels. One must be gone after the action.
                      type: object
                      minProperties: 1
                      maxProperties: 16
                      additionalProperties:
                        type: string
                        maxLength: 63
                        x-kubernetes-validations:
                          - rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
                            message: use a label's value, in letters, digits, '-', '_' and '.'
                      x-kubernetes-validations:
                        - rule: self.all(k, k.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                          message: use the keys of labels, such as example.com/patch
                    nodeInfoDiffers:
                      description: The node reports another kernelVersion, osImage, kubeletVersion or containerRuntimeVersion than the one given.
                      type: object
                      minProperties: 1
                      maxProperties: 4
                      additionalProperties: {type: string, minLength: 1, maxLength: 316}
                      x-kubernetes-validations:
                        - rule: self.all(k, k in ['kernelVersion', 'osImage', 'kubeletVersion', 'containerRuntimeVersion'])
                          message: use kernelVersion, osImage, kubeletVersion or containerRuntimeVersion
                    conditions:
                      description: The node is unhealthy, because it has had one of these conditions for long enough.
                      type: array
                      minItems: 1
                      maxItems: 32
                      items:
                        type: object
                        required: [type]
                        x-kubernetes-validations:
                          - rule: self.type != 'Ready' || self.status == 'False'
                            message: 'Ready needs status "False": True is healthy, and Unknown is for oos-operator'
                        properties:
                          type:
                            description: The type of a Node condition, such as KernelDeadlock.
                            type: string
                            minLength: 1
                            maxLength: 316
                          status:
                            description: The status that means unhealthy.
                            type: string
                            enum: ["True", "False", Unknown]
                            default: "True"
                          forSeconds:
                            description: How long the condition must have had that status.
                            type: integer
                            minimum: 0
                            maximum: 999999999
                            default: 0
                    maxSick:
                      description: If more of the pool's nodes than this are unhealthy, and more than one, none is repaired.
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations: *share
                      default: 20%
                    minIntervalSeconds:
                      description: Each action runs at most once on a node in this time.
                      type: integer
                      minimum: 1
                      maximum: 999999999
                      default: 86400
                silence:
                  description: Keep an Alertmanager silence for the node's alerts from its cordon to its release.
                  type: object
                  required: [nodeLabel]
                  properties:
                    nodeLabel:
                      description: The label in which alerts have the node's name.
                      type: string
                      maxLength: 128
                      x-kubernetes-validations:
                        - rule: self.matches('^[a-zA-Z_][a-zA-Z0-9_]*$')
                          message: use the name of an alert's label, such as node
                healthChecks:
                  description: These are asked before each cordon and each action, and through a soak. One that gets no answer holds nodes back too.
                  type: array
                  maxItems: 16
                  x-kubernetes-validations:
                    - rule: self.all(a, self.exists_one(b, a.name == b.name))
                      message: each of healthChecks needs a name of its own
                  items:
                    type: object
                    required: [name]
                    x-kubernetes-validations:
                      - rule: has(self.promql) != has(self.alerts)
                        message: a health check needs either promql or alerts, and not both
                    properties:
                      name: {type: string, minLength: 1, maxLength: 63, description: The check's name in messages.}
                      onlyBeforeDrain:
                        description: Don't ask again before the action. This is for alerts that the drain itself causes.
                        type: boolean
                      promql:
                        description: Nodes wait while this query to PROMETHEUS_URL returns any series.
                        type: string
                        maxLength: 2048
                        pattern: '\S'
                      alerts:
                        description: >-
                          Nodes wait while ALERTMANAGER_URL has an alert that all of these matchers match,
                          and that is neither silenced nor inhibited.
                        type: array
                        minItems: 1
                        maxItems: 8
                        items:
                          type: string
                          maxLength: 256
                          x-kubernetes-validations:
                            - rule: self.matches('^ *[A-Za-z_][A-Za-z0-9_]* *(=|!=|!~)')
                              message: use one matcher in each entry, such as severity="critical"
            status:
              type: object
              properties:
                phase:
                  description: Idle, FindingNodes, ProcessingNode, WaitingCooldown, Succeeded or Failed.
                  type: string
                currentNode:
                  description: The first of the nodes in progress.
                  type: string
                progress:
                  description: Nodes refreshed, out of those in the cycle.
                  type: string
                lastRefreshTimestamp:
                  description: The end of the last complete cycle.
                  type: string
                nextRefreshTimestamp:
                  description: When the next cycle, retry or window is due.
                  type: string
                observedGeneration: {type: integer, format: int64}
                # Not a map by type: objects from stevenplatt/k8s-controller repeat types.
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string}
                      observedGeneration: {type: integer, format: int64}
                due:
                  description: Under `when`, the nodes that are due for each cause.
                  type: array
                  items:
                    type: object
                    properties:
                      cause: {type: string}
                      nodes: {type: integer}
                      since: {type: string, description: When the first of them fell due.}
                      message: {type: string}
                dueSince:
                  description: When each node was first found due, from which deadlineSeconds counts.
                  type: object
                  required: [time]
                  properties:
                    time: {type: string, format: date-time, description: For every node that `earlier` leaves out.}
                    earlier:
                      description: Pairs of a node's name and its time.
                      type: array
                      items: {type: array, minItems: 2, maxItems: 2, items: {type: string}}
                cycle:
                  description: The current or latest cycle.
                  type: object
                  required: [id, began]
                  properties:
                    id: {type: string}
                    began: {type: string, format: date-time}
                    ended: {type: string, format: date-time}
                    request: {type: string, description: The refresh-now annotation that it answers.}
                    requested: {type: boolean, description: That annotation began it.}
                    summary: {type: string}
                    # Only earlier releases wrote these three.
                    retries: {type: integer}
                    retryAt: {type: string, format: date-time}
                    cooldownFrom: {type: string, format: date-time}
                    unhealthy: {type: string, description: What a health check has against the soak.}
                    healthySince: {type: string, format: date-time}
                    deleted: {type: integer, description: Nodes that Delete has removed and that have no NodeMaintenance.}
                    soaked: {type: boolean, description: A node after the canaries has started.}
                    canaries:
                      type: array
                      items:
                        type: object
                        required: [name, uid]
                        properties:
                          name: {type: string}
                          uid: {type: string}
                          daemonSets: {type: array, items: {type: string}}
                          refreshed: {type: string, format: date-time}
                          deleted: {type: boolean}
                          replaced: {type: boolean, description: An autoscaler removed it while it was healthy.}
                nodes:
                  description: The nodes in progress. Each one's NodeMaintenance has the details.
                  type: array
                  items:
                    type: object
                    required: [name, uid, id, step]
                    properties:
                      name: {type: string}
                      uid: {type: string}
                      id: {type: string}
                      step: {type: string, enum: [Cordoning, Draining, Acting, Failed, Settling, Parked]}
                      maintenance: {type: string}
                      # Only earlier releases wrote the rest. The upgrade reads it.
                      detail: {type: string}
                      zone: {type: string}
                      action: {type: string}
                      ended: {type: string, format: date-time}
                      workloads:
                        description: What lost a pod, and how many were ready before.
                        type: array
                        items:
                          type: object
                          required: [kind, namespace, name, ready]
                          properties:
                            kind: {type: string, enum: [Deployment, StatefulSet]}
                            namespace: {type: string}
                            name: {type: string}
                            ready: {type: integer}
                      controllers:
                        description: The same, for controllers of any other kind.
                        type: array
                        items:
                          type: object
                          required: [kind, namespace, name, ready]
                          properties:
                            apiVersion: {type: string, description: Left out for apps/v1.}
                            kind: {type: string}
                            namespace: {type: string}
                            name: {type: string}
                            ready: {type: integer}
