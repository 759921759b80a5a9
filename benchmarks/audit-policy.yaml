# One line for each request of node-refresh and of the kubectl loop, watches included.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete, Panic]
rules:
  - level: Metadata
    userGroups: [system:serviceaccounts]
