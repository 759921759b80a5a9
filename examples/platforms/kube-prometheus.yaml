# kube-prometheus's NetworkPolicies admit only its own pods. These admit node-refresh too, for health
# checks and silences. Apply them only if `kubectl -n monitoring get networkpolicies` lists
# prometheus-k8s and alertmanager-main: on their own, they would shut everyone else out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prometheus-from-node-refresh
  namespace: monitoring
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: prometheus, app.kubernetes.io/part-of: kube-prometheus}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: nodekeeper}
          podSelector:
            matchLabels: {app.kubernetes.io/name: node-refresh}
      ports: [{port: 9090}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: alertmanager-from-node-refresh
  namespace: monitoring
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: alertmanager, app.kubernetes.io/part-of: kube-prometheus}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: nodekeeper}
          podSelector:
            matchLabels: {app.kubernetes.io/name: node-refresh}
      ports: [{port: 9093}]
