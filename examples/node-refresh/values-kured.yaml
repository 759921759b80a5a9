# For kured.yaml, together with values-reboot.yaml.
node-refresh:
  reporter: {enabled: true}
  config:
    alertmanagerUrl: http://alertmanager-operated.monitoring:9093
