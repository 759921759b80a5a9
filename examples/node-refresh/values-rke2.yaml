# For rke2.yaml. The template is named after its version, so that a NodeRefresh that still asks for
# an older version never gets this image.
node-refresh:
  actions:
    job:
      enabled: true
      templates:
        upgrade-v1.34.1-rke2r1:
          spec:
            # The image finds the rke2 process, replaces its binary under /host, and ends it.
            hostPID: true
            hostNetwork: true
            priorityClassName: system-node-critical
            containers:
              - name: upgrade
                image: rancher/rke2-upgrade:v1.34.1-rke2r1
                args: [upgrade]
                securityContext: {privileged: true, runAsUser: 0}
                volumeMounts: [{name: host, mountPath: /host}]
            volumes: [{name: host, hostPath: {path: /, type: Directory}}]
