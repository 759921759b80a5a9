# The managed autoscaler knows a startup taint only by this prefix. Give nodes the taint as a node
# initialization taint: AKS would put a pool's ordinary taint back for ever.
ds-taint-manager:
  config:
    taintKey: startup-taint.cluster-autoscaler.kubernetes.io/daemonset-not-ready
