# In place of draino: drain a sick node, and keep it cordoned until it is well. Needs no chart switch.
# Name only conditions under which the kubelet can still end pods, or the drain will time out.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: drain-sick-nodes
spec:
  targetNodeLabels: {kubernetes.io/os: linux}
  when:
    conditions:
      - {type: KernelDeadlock}
      - {type: FrequentKubeletRestart}
  maxFailures: 3
  nodeCooldownSeconds: 600
