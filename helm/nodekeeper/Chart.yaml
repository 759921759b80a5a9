apiVersion: v2
name: nodekeeper
description: Five Kubernetes controllers for the people who run clusters
# Both are written by `make generate`, from libs/common/nodekeeper_common/__init__.py.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
dependencies:
  - {name: library, version: 0.0.0}
  - {name: taint-preserver, version: 0.0.0, condition: taint-preserver.enabled}
  - {name: ds-taint-manager, version: 0.0.0, condition: ds-taint-manager.enabled}
  - {name: oos-operator, version: 0.0.0, condition: oos-operator.enabled}
  - {name: node-refresh, version: 0.0.0, condition: node-refresh.enabled}
  - {name: myapp-operator, version: 0.0.0, condition: myapp-operator.enabled}
