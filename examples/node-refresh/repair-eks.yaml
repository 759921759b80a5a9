# Reboot a node whose GPU the EKS node monitoring agent finds faulty, and have Karpenter replace it
# if that doesn't help. Install the chart with values-reboot.yaml and values-delete.yaml, and turn
# Karpenter's own node repair off.
#
# The agent keeps a condition bad until it restarts, even if the fault has passed. So waiting with
# forSeconds filters nothing out, and the reboot is what clears the condition.
#
# The agent's other conditions are left out. One log line at boot can set NetworkingReady on a
# healthy node. KernelReady means that no process can start, ContainerRuntimeReady that pods don't
# end, and StorageReady that a disk has failed, so the drain or the Job would not work.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: repair
spec:
  targetNodeLabels: {karpenter.sh/nodepool: default}
  when:
    conditions:
      - {type: AcceleratedHardwareReady, status: "False"}
  action: {type: Job, template: reboot, expectReboot: true, timeoutSeconds: 900}
  escalation: [{type: Delete}]
  maxFailures: 2
