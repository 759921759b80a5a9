# Reboot what node-problem-detector finds sick. Install the chart with values-reboot.yaml.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: repair
spec:
  targetNodeLabels: {kubernetes.io/os: linux}
  when:
    conditions:
      - {type: KernelDeadlock, forSeconds: 300}
      - {type: ReadonlyFilesystem, forSeconds: 300}
      - {type: XfsShutdown, forSeconds: 300}
      - {type: FrequentKubeletRestart, forSeconds: 600}
      - {type: FrequentContainerdRestart, forSeconds: 600}
      - {type: ContainerRuntimeUnhealthy, forSeconds: 600}
      - {type: Ready, status: "False", forSeconds: 900}
  action: {type: Job, template: reboot, expectReboot: true, timeoutSeconds: 900}
  maxFailures: 2
