# Reboot what the EKS node monitoring agent finds sick, and have Karpenter replace it if that doesn't
# help. Install the chart with values-reboot.yaml and values-delete.yaml, and turn Karpenter's own
# node repair off.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: repair
spec:
  targetNodeLabels: {karpenter.sh/nodepool: default}
  when:
    conditions:
      - {type: AcceleratedHardwareReady, status: "False", forSeconds: 600}
      - {type: KernelReady, status: "False", forSeconds: 1800}
      - {type: NetworkingReady, status: "False", forSeconds: 1800}
      - {type: StorageReady, status: "False", forSeconds: 1800}
      - {type: ContainerRuntimeReady, status: "False", forSeconds: 1800}
  action: {type: Job, template: reboot, expectReboot: true, timeoutSeconds: 900}
  escalation: [{type: Delete}]
  maxFailures: 2
