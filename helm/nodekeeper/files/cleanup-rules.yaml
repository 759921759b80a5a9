# What `<service> cleanup` needs.
ds-taint-manager: &onlyReports
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [list]}
oos-operator: *onlyReports
taint-preserver:
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  records:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, patch]}
node-refresh:
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
    - {apiGroups: [stable.example.com], resources: [noderefreshes], verbs: [get, list, patch]}
    - {apiGroups: [nodekeeper.io], resources: [nodemaintenances], verbs: [get, list, patch]}
    - {apiGroups: [nodekeeper.io], resources: [nodemaintenances/status], verbs: [patch]}
myapp-operator:
  cluster:
    - {apiGroups: [example.com], resources: [myapps], verbs: [get, list, patch]}
