# Reboot one node, watch it for half an hour, and wait for `nodekeeper approve rollout`. Then reboot
# the rest, a tenth at a time and zone by zone. Install the chart with values-reboot.yaml.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: rollout
spec:
  targetNodeLabels: {kubernetes.io/os: linux}
  refreshScheduleDays: 30
  canary: {nodes: 1, soakSeconds: 1800, approval: true}
  maxUnavailable: 10%
  zoneByZone: true
  action: {type: Job, template: reboot, expectReboot: true, timeoutSeconds: 900}
