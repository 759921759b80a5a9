# What each service's account may change on a Node, as CEL about a key `k` or a taint `t`.
# Whatever is not named here, it may not. A name in capitals stands for that setting, as a list.

taint-preserver:
  addTaints: >-
    !(t.key in TAINT_KEY) && !t.key.startsWith('node.kubernetes.io/')
    && (size(PRESERVE_TAINT_PREFIXES) == 0 || PRESERVE_TAINT_PREFIXES.exists(p, t.key.startsWith(p)))
  labels: "!(k in variables.oldLabels) && PRESERVE_LABEL_PREFIXES.exists(p, k.startsWith(p))"
  annotations: k == 'nodetaintpreserver.example.com/taints-restored'
  finalizers: k == 'nodetaintpreserver.example.com/finalizer'

ds-taint-manager:
  addTaints: t.key in TAINT_KEY && t.effect == 'NoSchedule'
  removeTaints: t.key in TAINT_KEY
  labels: k in variables.labels && (k + '=' + variables.labels[k]) in CUSTOM_LABELS
  annotations: k == 'nodekeeper.io/startup-gate'

oos-operator:
  addTaints: &ours >-
    t.key == 'node.kubernetes.io/out-of-service' && t.?value.orValue('') == 'shutdown'
    && t.effect == 'NoExecute'
  removeTaints: *ours
  annotations: k == 'nodekeeper.io/out-of-service' || k.startsWith('nodekeeper.io/fenc')

node-refresh:
  cordon: true
  labels: k in ['nodekeeper.io/draining', 'node.kubernetes.io/exclude-from-external-load-balancers']
  annotations: >-
    k.startsWith('nodekeeper.io/refresh') || k in ['nodekeeper.io/last-refreshed', 'nodekeeper.io/released',
    'cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt']
