# In place of kured: reboot a node once it has /var/run/reboot-required.
# Install the chart with values-reboot.yaml and values-kured.yaml.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: patch-reboots
spec:
  targetNodeLabels: {kubernetes.io/os: linux}
  when: {rebootRequired: true}
  maxUnavailable: 1
  nodeCooldownSeconds: 300
  window: {days: [Mon, Tue, Wed, Thu], start: "02:00", end: "05:00", timeZone: Europe/Berlin}
  drain: {timeoutSeconds: 1800, waitForPods: app=backup}
  action: {type: Job, template: reboot, expectReboot: true, timeoutSeconds: 900}
  healthChecks:
    - {name: pages, alerts: ['severity="critical"', 'alertname!~"Watchdog|Nodekeeper.*"']}
