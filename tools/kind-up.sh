#!/usr/bin/env bash
# A kind cluster with three workers and a registry at localhost:5000, for Tilt and `make e2e`.
# The workers register with the startup taint.
set -euo pipefail

docker inspect kind-registry >/dev/null 2>&1 ||
  docker run --detach --restart=always --publish 127.0.0.1:5000:5000 --name kind-registry registry:2

# The image that was built for kind 0.31, which the workflow installs.
image=kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
kind create cluster --name nodekeeper --image "$image" --wait 3m --config - <<'YAML'
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri".registry]
    config_path = "/etc/containerd/certs.d"
nodes:
  - role: control-plane
  - &worker
    role: worker
    kubeadmConfigPatches:
      - |
        kind: JoinConfiguration
        nodeRegistration:
          taints: [{key: node.vanstee.github.io/daemonset-not-ready, effect: NoSchedule}]
  - *worker
  - *worker
YAML

docker network connect kind kind-registry 2>/dev/null || true
for node in $(kind get nodes --name nodekeeper); do
  docker exec "$node" sh -c 'd=/etc/containerd/certs.d/localhost:5000; mkdir -p $d
    echo "[host.\"http://kind-registry:5000\"]" >$d/hosts.toml'
  # A container shares the kernel's boot ID, so a restart would not count as a reboot. From its next
  # start on, this unit shows the node an ID of its own before the kubelet reads it.
  docker exec --interactive "$node" tee /etc/systemd/system/new-boot-id.service >/dev/null <<'UNIT'
[Unit]
Description=A new boot ID for each start of this container
Before=kubelet.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'cat /proc/sys/kernel/random/uuid >/run/boot-id'
ExecStart=/bin/mount --bind /run/boot-id /proc/sys/kernel/random/boot_id

[Install]
WantedBy=multi-user.target
UNIT
  docker exec "$node" systemctl enable new-boot-id.service
done

# Tilt finds the registry here.
kubectl --namespace kube-public create configmap local-registry-hosting \
  --from-literal localRegistryHosting.v1='host: "localhost:5000"'
