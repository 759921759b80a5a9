# Reboot what the problem detector of AKS finds sick. Install the chart with values-reboot.yaml.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: repair
spec:
  targetNodeLabels: {kubernetes.azure.com/mode: user, kubernetes.io/os: linux}
  when:
    conditions:
      - {type: KernelDeadlock, forSeconds: 300}
      - {type: ReadonlyFilesystem, forSeconds: 300}
      - {type: FilesystemCorruptionProblem, forSeconds: 300}
      - {type: KubeletProblem, forSeconds: 600}
      - {type: ContainerRuntimeProblem, forSeconds: 600}
  action: {type: Job, template: reboot, expectReboot: true, timeoutSeconds: 900}
  maxFailures: 2
