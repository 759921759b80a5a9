# A cloud whose controller manager reports stopped instances: those fail over in seconds.
# Any other dead node waits ten minutes, and only one is tainted in that time.
oos-operator:
  config:
    notReadyThreshold: 10m
    shutdownThreshold: 10s
    maxUnfenced: 1
