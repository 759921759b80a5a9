# Reboot the pool on weekend nights, two nodes at a time. Install the chart with values-reboot.yaml.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: weekend-reboot
spec:
  targetNodeLabels: {llm-plan: free}
  refreshScheduleDays: 5
  maxUnavailable: 2
  window: {days: [Sat, Sun], start: "22:00", end: "04:00", timeZone: Europe/Berlin}
  drain: {surge: true}
  action: {type: Job, template: reboot, expectReboot: true, timeoutSeconds: 900}
