# Keep only your own taints and one role taint, and the labels that go with them.
taint-preserver:
  config:
    preserveTaintPrefixes: [example.com/, node-role.kubernetes.io/ingress]
    extraProtectedTaintPrefixes: [example.com/maintenance]
    preserveLabelPrefixes: [example.com/]
    recordTtl: 90d
