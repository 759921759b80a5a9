# For job.yaml, on nodes that have crictl.
node-refresh:
  actions:
    job:
      enabled: true
      templates:
        prune-images:
          spec:
            hostPID: true
            containers:
              - name: prune
                image: busybox:1.37
                command: [nsenter, -t, "1", -m, --, crictl, rmi, --prune]
                securityContext: {privileged: true, runAsUser: 0}
