# Wait for exactly these DaemonSets, after every boot, until they have been Ready for a while.
ds-taint-manager:
  config:
    requiredDaemonsets: [kube-system/cilium, kube-system/ebs-csi-node]
    minReadyDuration: 10s
    rearmOnReboot: true
    maxWait: 5m
    customLabels:
      example.com/bootstrapped: "true"
