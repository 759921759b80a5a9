# The managed autoscaler knows a startup taint only by this prefix.
ds-taint-manager:
  config:
    taintKey: startup-taint.cluster-autoscaler.kubernetes.io/daemonset-not-ready
# A private control plane reaches pods only on 443 and 10250.
myapp-operator:
  webhook: {port: 10250}
