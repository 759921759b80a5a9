# Reboot each node that has /var/run/reboot-required, one at a time.
# Install the chart with values-reboot.yaml and node-refresh.reporter.enabled=true.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: reboots
spec:
  targetNodeLabels: {kubernetes.io/os: linux}
  when: {rebootRequired: true}
  action: {type: Job, template: reboot, expectReboot: true, timeoutSeconds: 900}
