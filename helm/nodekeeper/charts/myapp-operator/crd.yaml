apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: myapps.example.com
spec:
  group: example.com
  scope: Namespaced
  names:
    kind: MyApp
    listKind: MyAppList
    plural: myapps
    singular: myapp
    shortNames: [ma]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Image, type: string, jsonPath: .spec.image}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: URL, type: string, priority: 1, jsonPath: .status.url}
        - name: Message
          type: string
          priority: 1
          jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      schema:
        # Images, quantities and names are left to the webhook, which judges only what an update
        # changes. Kubernetes 1.29 would hold every update of an older object to a rule written here.
        openAPIV3Schema:
          description: A MyApp runs a web application as a Deployment behind a Service.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The application to run.
              type: object
              required: [replicas, image]
              properties:
                replicas:
                  description: How many pods to run, from 1 to 100.
                  type: integer
                  format: int32
                  minimum: 1
                  maximum: 100
                image:
                  description: The container image, with a digest or a tag other than latest.
                  type: string
                command:
                  description: The program to run, in place of the image's entry point.
                  type: array
                  nullable: true
                  items: {type: string}
                args:
                  description: Its arguments, in place of the image's.
                  type: array
                  nullable: true
                  items: {type: string}
                port:
                  description: >-
                    The port that the container listens on. Defaults to 80. The Service is always
                    on port 80.
                  type: integer
                  format: int32
                  minimum: 1
                  maximum: 65535
                  nullable: true
                healthPath:
                  description: >-
                    An HTTP path, such as /healthz, for the startup, readiness and liveness probes.
                    Without it, a pod is ready as soon as it runs.
                  type: string
                  nullable: true
                envVars:
                  description: Environment variables, by name. A value can refer to another as $(NAME).
                  type: object
                  nullable: true
                  additionalProperties: {type: string}
                envFrom:
                  description: Secrets and ConfigMaps whose keys become environment variables.
                  type: array
                  nullable: true
                  items:
                    type: object
                    properties:
                      secret: {description: A Secret's name., type: string}
                      configMap: {description: Or a ConfigMap's name., type: string}
                files:
                  description: Secrets and ConfigMaps whose keys become read-only files.
                  type: array
                  nullable: true
                  items:
                    type: object
                    required: [path]
                    properties:
                      path: {description: The folder that holds the files., type: string}
                      secret: {description: A Secret's name., type: string}
                      configMap: {description: Or a ConfigMap's name., type: string}
                scratch:
                  description: Folders that are writable, and empty in each new pod.
                  type: array
                  nullable: true
                  items: {type: string}
                imagePullSecrets:
                  description: The names of the Secrets with which to pull the image.
                  type: array
                  nullable: true
                  items: {type: string}
                serviceAccountName:
                  description: The pods' service account. Only with it do they get a token.
                  type: string
                  nullable: true
                security:
                  description: What the pods may do.
                  type: object
                  nullable: true
                  properties:
                    restricted:
                      description: Meet the restricted Pod Security profile.
                      type: boolean
                      nullable: true
                    runAsUser:
                      description: The user ID. With restricted, needed unless the image has a numeric one.
                      type: integer
                      format: int64
                      nullable: true
                ingress:
                  description: An Ingress that sends one host name to the Service.
                  type: object
                  nullable: true
                  required: [host]
                  properties:
                    host: {description: A DNS name such as shop.example.com., type: string}
                    className:
                      description: The IngressClass. Defaults to the cluster's.
                      type: string
                      nullable: true
                    tlsSecret:
                      description: The Secret with the host's certificate.
                      type: string
                      nullable: true
                drainSafe:
                  description: >-
                    Add a disruption budget, spread the pods over nodes and zones, and let each finish
                    its requests before it stops. Use two replicas or more.
                  type: boolean
                  nullable: true
                resources:
                  description: >-
                    What each pod needs. If left out, the webhook sets 100m of CPU and 128Mi of
                    memory.
                  type: object
                  nullable: true
                  properties:
                    # Without a type, since int-or-string would refuse 0.5.
                    cpu:
                      description: The CPU request, such as 250m or 0.5.
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    memory:
                      description: The memory request, such as 256Mi.
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    cpuLimit:
                      description: The CPU limit, no less than the request. Defaults to none.
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    memoryLimit:
                      description: The memory limit, no less than the request. Defaults to none.
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                scheduling:
                  description: Where the pods run.
                  type: object
                  nullable: true
                  properties:
                    nodeSelector:
                      description: Labels that a node must have.
                      type: object
                      nullable: true
                      additionalProperties: {type: string}
                    priorityClass:
                      description: The name of the pods' PriorityClass.
                      type: string
                      nullable: true
                    tolerations:
                      description: The taints that the pods tolerate, written as in a Pod.
                      type: array
                      nullable: true
                      items:
                        type: object
                        properties:
                          key: {description: The taint's key., type: string}
                          operator: {description: Equal or Exists., type: string}
                          value: {description: The taint's value., type: string}
                          effect: {description: The taint's effect. Defaults to all., type: string}
                          tolerationSeconds:
                            description: How long to stay under a NoExecute taint.
                            type: integer
                            format: int64
                    schedulerName:
                      description: The scheduler that places the pods.
                      type: string
                      nullable: true
            status:
              description: What the operator last saw.
              type: object
              nullable: true
              properties:
                state:
                  description: >-
                    Pending until the first rollout is complete, then Running, or Degraded while
                    ready pods are missing.
                  type: string
                observedGeneration:
                  description: The generation that this status describes.
                  type: integer
                  format: int64
                  nullable: true
                lastUpdated:
                  description: When this status last changed.
                  type: string
                  nullable: true
                replicas:
                  description: How many pods exist.
                  type: integer
                  format: int32
                readyReplicas:
                  description: How many pods are ready.
                  type: integer
                  format: int32
                  nullable: true
                selector:
                  description: The pods' label selector, for autoscalers.
                  type: string
                url:
                  description: Where the Ingress serves the application.
                  type: string
                adjustments:
                  description: The children's fields that admission sets its own way.
                  type: array
                  items:
                    type: object
                    properties:
                      child: {description: Which child., type: string}
                      field: {description: The field's path., type: string}
                      digest: {description: Of the stored and the wanted value., type: string}
                conditions:
                  description: >-
                    Ready is true when this generation has rolled out and all its pods are ready.
                    Progressing is true while a rollout is under way.
                  type: array
                  nullable: true
                  items:
                    type: object
                    properties:
                      type: {description: Ready or Progressing., type: string}
                      status: {description: True or False., type: string}
                      reason: {description: The cause in one word., type: string, nullable: true}
                      message: {description: The cause in full., type: string, nullable: true}
                      observedGeneration:
                        description: The generation that this condition describes.
                        type: integer
                        format: int64
                      lastTransitionTime:
                        description: When the condition's status last changed.
                        type: string
                        nullable: true
