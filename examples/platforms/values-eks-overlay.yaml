# With an overlay network, the control plane reaches the webhooks only on the node's own address.
myapp-operator:
  hostNetwork: true
  metricsPort: 10271
  webhook: {port: 10270}
