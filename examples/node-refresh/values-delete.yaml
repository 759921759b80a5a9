# For delete.yaml.
node-refresh:
  actions:
    delete: {enabled: true}
