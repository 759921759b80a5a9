# Reboot what node-problem-detector finds sick. Install the chart with values-reboot.yaml.
# A repair needs a kubelet and a runtime that can end pods and start a Job. So don't add Ready,
# KubeletUnhealthy, ContainerRuntimeUnhealthy, ReadonlyFilesystem or XfsShutdown: alert on those.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: repair
spec:
  targetNodeLabels: {kubernetes.io/os: linux}
  when:
    conditions:
      - {type: KernelDeadlock, forSeconds: 300}
      - {type: FrequentKubeletRestart, forSeconds: 600}
      - {type: FrequentContainerdRestart, forSeconds: 600}
  action: {type: Job, template: reboot, expectReboot: true, timeoutSeconds: 900}
  maxFailures: 2
