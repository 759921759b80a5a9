# Argo CD never prunes the CRDs. See docs/install.md for how to uninstall.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: nodekeeper
  namespace: argocd
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/nodekeeper.git
    path: helm/nodekeeper
    helm:
      valuesObject:
        global: {imageRegistry: registry.example.com/nodekeeper}
        # Argo CD can't count your nodes while it renders. Leave this out if you have only one.
        disruptionBudgets: {enabled: true}
  destination: {server: https://kubernetes.default.svc, namespace: nodekeeper}
  syncPolicy:
    syncOptions: [CreateNamespace=true]
