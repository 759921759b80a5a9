# Upgrade k3s: first the servers in place, and then the agents, each after a drain.
# Install the chart with values-k3s.yaml. See docs/k3s.md.
# Keep the servers first in this file, so that they get a new patch version before the agents do.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: servers
spec:
  targetNodeLabels: {kubernetes.io/os: linux}
  targetNodeSelector: node-role.kubernetes.io/control-plane
  when:
    nodeInfoDiffers: {kubeletVersion: v1.34.1+k3s1}
  # Containers keep running while k3s restarts.
  drain: {evict: false}
  action: {type: Job, template: upgrade-v1.34.1-k3s1, timeoutSeconds: 900}
  nodeCooldownSeconds: 60
---
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: agents
spec:
  targetNodeLabels: {kubernetes.io/os: linux}
  targetNodeSelector: "!node-role.kubernetes.io/control-plane"
  after: [servers]
  when:
    nodeInfoDiffers: {kubeletVersion: v1.34.1+k3s1}
  action: {type: Job, template: upgrade-v1.34.1-k3s1, timeoutSeconds: 900}
  nodeCooldownSeconds: 60
