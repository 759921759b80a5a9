# Every machine is powered off before it is tainted, so the threshold can be short.
#
#   kubectl -n nodekeeper create secret generic fence-token --from-file=token
#   kubectl -n nodekeeper create configmap fence-ca --from-file=ca.crt
oos-operator:
  config:
    fenceUrl: https://fence.example.com:8443/
    notReadyThreshold: 2m
    # Servers take their time to boot.
    stormCooldown: 15m
    plannedRebootGrace: 30m
  fence:
    secretName: fence-token
    ca:
      configMapName: fence-ca
