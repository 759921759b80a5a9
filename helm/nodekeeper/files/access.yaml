# What people need to run the `nodekeeper` command. The operator gets the viewer's rules too.
# `cluster` goes in a ClusterRole, and `namespace` in a Role beside the controllers.
viewer:
  cluster:
    - {apiGroups: [stable.example.com], resources: [noderefreshes], verbs: &read [get, list, watch]}
    - {apiGroups: [nodekeeper.io], resources: [nodemaintenances], verbs: *read}
    - {apiGroups: [example.com], resources: [myapps], verbs: *read}
    - apiGroups: [""]
      resources: [nodes, pods, events, namespaces, persistentvolumes, persistentvolumeclaims]
      verbs: *read
    - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: *read}
    - {apiGroups: [batch], resources: [jobs], verbs: *read}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *read}
    - {apiGroups: [storage.k8s.io], resources: [csinodes, volumeattachments], verbs: *read}
    - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: *read}
    # `plan` says whether an action's template exists.
    - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
    # The controllers' bindings say where they are installed.
    - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], verbs: [list]}
    # `doctor` checks the webhooks' CA, and asks what the controllers' accounts may do.
    - apiGroups: [admissionregistration.k8s.io]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
      verbs: [get]
    - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  namespace:
    - {apiGroups: [""], resources: [configmaps], verbs: *read}
operator:
  cluster:
    - {apiGroups: [stable.example.com], resources: [noderefreshes], verbs: [patch]}
    - {apiGroups: [nodekeeper.io], resources: [nodemaintenances], verbs: [create, patch, delete]}
    - {apiGroups: [authentication.k8s.io], resources: [selfsubjectreviews], verbs: [create]}
  # The chart adds the pages of the command's own history.
  namespace:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [nodekeeper-pause], verbs: [create, patch, delete]}
