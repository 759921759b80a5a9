"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback."""

import json
import secrets
import shutil
import signal
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nodekeeper_common.errors import NodekeeperError
from nodekeeper_sandbox import processes
from nodekeeper_sandbox.processes import Process, free_port
from nodekeeper_sandbox.waiting import eventually


class ControlPlane:
    def __init__(self, binaries: Path, folder: Path, public_port: int | None = None) -> None:
        """Set `public_port` only in a container, whose loopback nobody outside can reach."""
        self.binaries, self.folder = binaries, folder
        self.port = public_port or free_port()
        self._address = "0.0.0.0" if public_port else "127.0.0.1"
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca = folder / "certs/apiserver.crt"
        self.kubeconfig = folder / "admin.kubeconfig"
        self.parts: dict[str, Process] = {}
        self.api_server_flags: list[str] = []
        self.serving = False
        self.restarts = 0
        self._node_grace_seconds: int | None = None
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        self._peer = f"http://127.0.0.1:{free_port()}"
        self._membership = (
            f"--initial-advertise-peer-urls={self._peer}",
            f"--initial-cluster=default={self._peer}",
        )
        self.admin_token = secrets.token_hex(16)

    async def start(self) -> None:
        """Start etcd and the API server."""
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,0,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, self.admin_token)
        self._start_etcd()
        await self.start_api_server()

    def _start_etcd(self) -> None:
        self._launch(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--quota-backend-bytes={8 * 2**30}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={self._peer}",
            *self._membership,
        )

    async def start_api_server(self) -> None:
        self._launch(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            f"--secure-port={self.port}",
            f"--bind-address={self._address}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            *self.api_server_flags,
        )
        await eventually(self._ready, "the API server to start", within=240)
        self.serving = True

    def stop_api_server(self) -> None:
        self.serving, self.restarts = False, self.restarts + 1
        self.parts.pop("kube-apiserver").kill()

    async def restart_api_server(self) -> None:
        self.stop_api_server()
        await self.start_api_server()

    def start_controllers(self, *, node_grace_seconds: int) -> None:
        self._node_grace_seconds = node_grace_seconds
        self._launch(
            "kube-controller-manager",
            *self._controller_flags(),
            "--service-account-private-key-file=accounts.key",
            f"--root-ca-file={self.ca}",
            f"--node-monitor-grace-period={node_grace_seconds}s",
            "--node-monitor-period=1s",
            # A claim that the binder sees before its volume waits this long.
            "--pvclaimbinder-sync-period=1s",
            # By default it creates this folder in a place that only root may write.
            "--flex-volume-plugin-dir=flex-volumes",
        )
        self.start_scheduler()

    def start_scheduler(self) -> None:
        self._launch("kube-scheduler", *self._controller_flags())

    def _controller_flags(self) -> tuple[str, ...]:
        return (
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        )

    @contextmanager
    def controllers_paused(self) -> Iterator[None]:
        self.parts["kube-controller-manager"].signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.parts["kube-controller-manager"].signal(signal.SIGCONT)

    async def compact(self) -> None:
        """Drop etcd's history, so that old versions and continue tokens expire."""
        etcdctl = (self.binaries / "etcdctl", f"--endpoints={self.etcd_url}")
        status = await processes.run(*etcdctl, "endpoint", "status", "--write-out=json")
        revision = json.loads(status.stdout)[0]["Status"]["header"]["revision"]
        await processes.run(*etcdctl, "compact", str(revision))

    async def snapshot(self) -> Path:
        path = self.folder / f"snapshot-{secrets.token_hex(4)}.db"
        await self._etcdctl(f"--endpoints={self.etcd_url}", "snapshot", "save", str(path))
        return path

    async def restore(self, snapshot: Path) -> None:
        """Go back to a snapshot. Kubernetes' own controllers are restarted, as its manual says."""
        self.stop_api_server()
        while self.parts:
            self.parts.popitem()[1].kill()
        shutil.rmtree(data := self.folder / "etcd")
        await self._etcdctl(
            "snapshot", "restore", str(snapshot), f"--data-dir={data}", *self._membership
        )
        self._start_etcd()
        await self.start_api_server()
        if self._node_grace_seconds is not None:
            self.start_controllers(node_grace_seconds=self._node_grace_seconds)

    async def _etcdctl(self, *arguments: str) -> None:
        done = await processes.run(self.binaries / "etcdctl", *arguments)
        if done.returncode:
            raise NodekeeperError(f"etcdctl failed: {done.stderr.strip()}")

    def stop(self) -> None:
        while self.parts:
            self.parts.popitem()[1].kill()

    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context

    def write_kubeconfig(self, path: Path, token: str, server: str | None = None) -> Path:
        name = "nodekeeper-sandbox"
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def _launch(self, name: str, *arguments: str) -> None:
        self.parts[name] = Process([self.binaries / name, *arguments], self.folder / f"{name}.log")

    async def _ready(self) -> bool:
        for name, part in self.parts.items():
            if part.status is not None:
                last = part.output().strip().rpartition("\n")[2]
                raise NodekeeperError(f"{name} stopped with status {part.status}: {last}")
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session,
                session.get(f"{self.url}/readyz", headers=headers, ssl=self.tls()) as response,
            ):
                return response.status == 200
        except (aiohttp.ClientError, OSError):
            return False
