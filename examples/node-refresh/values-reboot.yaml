# For reboot.yaml, on nodes that run systemd.
node-refresh:
  surge: {enabled: true}
  actions:
    job:
      enabled: true
      templates:
        reboot:
          spec:
            hostPID: true
            containers:
              - name: reboot
                # Any image with nsenter will do: the command that it runs is the node's own.
                image: busybox:1.37
                command: [nsenter, -t, "1", -m, -u, -i, -n, -p, --, systemctl, reboot]
                securityContext: {privileged: true, runAsUser: 0}
