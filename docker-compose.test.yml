# A real control plane and the five images, each under its chart account. `make e2e` builds the
# images and drives this file from tests/e2e/test_compose.py.
name: nodekeeper-test

x-service: &service
  # One network namespace for all, so that the API server reaches the webhooks on loopback.
  network_mode: service:control-plane
  depends_on:
    control-plane: {condition: service_healthy}
  volumes: [accounts:/accounts:ro]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  pull_policy: never
  healthcheck:
    test:
      - CMD-SHELL
      - python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:$$PORT/readyz')"
    interval: 3s
    timeout: 10s
    retries: 40

x-environment: &environment
  POD_NAMESPACE: nodekeeper

services:
  control-plane:
    image: localhost/nodekeeper/control-plane:test
    pull_policy: never
    stop_signal: SIGINT
    ports: ["127.0.0.1::6443"]
    volumes: [accounts:/accounts]
    healthcheck:
      test: [CMD, test, -e, /tmp/ready]
      interval: 2s
      retries: 120

  taint-preserver:
    <<: *service
    image: ${REGISTRY:-localhost/nodekeeper}/taint-preserver:${TAG:?run make e2e}
    command: [--kubeconfig=/accounts/taint-preserver, --metrics-addr=:8081]
    environment: {<<: *environment, PORT: 8081, CONFIGMAP_NAMESPACE: nodekeeper}

  ds-taint-manager:
    <<: *service
    image: ${REGISTRY:-localhost/nodekeeper}/ds-taint-manager:${TAG:?run make e2e}
    command: [--kubeconfig=/accounts/ds-taint-manager, --metrics-addr=:8082]
    environment: {<<: *environment, PORT: 8082, WAIT_FOR_RESTORE: "true"}

  oos-operator:
    <<: *service
    image: ${REGISTRY:-localhost/nodekeeper}/oos-operator:${TAG:?run make e2e}
    command: [--kubeconfig=/accounts/oos-operator, --metrics-addr=:8083]
    environment: {<<: *environment, PORT: 8083, NOT_READY_THRESHOLD: 5s, RECOVERY_THRESHOLD: 3s}

  node-refresh:
    <<: *service
    image: ${REGISTRY:-localhost/nodekeeper}/node-refresh:${TAG:?run make e2e}
    command: [--kubeconfig=/accounts/node-refresh, --metrics-addr=:8084]
    environment: {<<: *environment, PORT: 8084}

  myapp-operator:
    <<: *service
    image: ${REGISTRY:-localhost/nodekeeper}/myapp-operator:${TAG:?run make e2e}
    command: [--kubeconfig=/accounts/myapp-operator, --metrics-addr=:8085]
    environment: {<<: *environment, PORT: 8085, WEBHOOK_ENABLED: "true", WEBHOOK_HOSTS: 127.0.0.1}

volumes:
  accounts:
