# For k3s.yaml. The template is named after its version, so that a NodeRefresh that still asks for
# an older version never gets this image.
node-refresh:
  actions:
    job:
      enabled: true
      templates:
        upgrade-v1.34.1-k3s1:
          spec:
            # The image finds the k3s process, replaces its binary under /host, and ends it.
            hostPID: true
            hostNetwork: true
            priorityClassName: system-node-critical
            containers:
              - name: upgrade
                image: rancher/k3s-upgrade:v1.34.1-k3s1
                args: [upgrade]
                securityContext: {privileged: true, runAsUser: 0}
                volumeMounts: [{name: host, mountPath: /host}]
            volumes: [{name: host, hostPath: {path: /, type: Directory}}]
