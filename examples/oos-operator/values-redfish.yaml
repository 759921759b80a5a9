# Every machine is powered off through its BMC before it is tainted, and switched on again after.
#
#   kubectl -n nodekeeper create secret generic bmcs --from-file=redfish.yaml --from-file=ca.crt
oos-operator:
  config:
    fencePowerOn: true
    notReadyThreshold: 2m
    # Servers take their time to boot.
    stormCooldown: 15m
    plannedRebootGrace: 30m
  fence:
    redfish:
      secretName: bmcs
