# For reboot.yaml, on nodes that run systemd. `reboots.enabled` installs a template like this one too.
node-refresh:
  surge: {enabled: true}
  actions:
    job:
      enabled: true
      templates:
        reboot:
          spec:
            hostPID: true
            # A sick node may have no pod network, and under pressure it admits only critical pods.
            hostNetwork: true
            priorityClassName: system-node-critical
            containers:
              - name: reboot
                # Any image with nsenter will do: the command that it runs is the node's own.
                image: busybox:1.37
                command: [nsenter, -t, "1", -m, -u, -i, -n, -p, --, systemctl, reboot]
                securityContext: {privileged: true, runAsUser: 0}
