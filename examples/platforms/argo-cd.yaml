# Argo CD can't look into the cluster while it renders, so this asks for the cleanup Jobs, which it
# runs as PostDelete hooks, and for the admission policies (Kubernetes 1.30). It never prunes the CRDs.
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
        cleanup: {hooks: always}
        admissionPolicies: {enabled: true}
  destination: {server: https://kubernetes.default.svc, namespace: nodekeeper}
  syncPolicy:
    syncOptions: [CreateNamespace=true]
