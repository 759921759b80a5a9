# A record written by hand: the node worker-1 gets these taints when it next registers.
apiVersion: v1
kind: ConfigMap
metadata:
  # node-taints-$(printf %s worker-1 | sha256sum)
  name: node-taints-13029f9e83d15b3d437c2a7568fc1ca7990ecf3ff79bef6da08f13ff5ae12af8
  annotations:
    nodetaintpreserver.example.com/node-name: worker-1
data:
  preserved_taints_json: |
    [
      {"key": "gpu", "value": "a100", "effect": "NoSchedule"},
      {"key": "dedicated", "effect": "NoExecute"}
    ]
