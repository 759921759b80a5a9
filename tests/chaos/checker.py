"""Watches the API for what must never happen, and says what is still undone."""

from collections import Counter

from node_refresh.api.maintenance import MAINTENANCES
from nodekeeper_common.api import resources
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_sandbox import objects
from tests.chaos import world as plan
from tests.chaos.world import custom_taints


class Checker:
    def __init__(self, world):
        self.world = world
        self.violations = []
        self.seen = Counter()
        """Evidence that each check had something to judge."""
        self.nodes = Informer(world.client, NODES)
        self.nodes.on_change(self._node_changed)
        self.records = Informer(world.client, MAINTENANCES)
        world.kubelets.pods.on_change(self._pod_changed)

    def records_on(self, name):
        return [it for it in self.records if it.node_name == name]

    def require(self, holds, violation):
        if not holds and violation not in self.violations:
            self.violations.append(violation)

    def _node_changed(self, old, new):
        if new is None:
            return
        if new.name in plan.DEDICATED and self.nodes.synced.is_set():
            self._check_return(old, new)
        if new.has_taint(marks.OUT_OF_SERVICE_TAINT) and not (
            old and old.has_taint(marks.OUT_OF_SERVICE_TAINT)
        ):
            self.seen["out of service"] += 1
            # After a new list, the taint and the node's return can show up as one change.
            alive = new.name not in plan.MORTAL or (new.ready and not self.nodes.problem)
            self.require(not alive, f"live node marked out of service: {new.name}")
        if new.name == plan.CORDONED:
            self.require(new.cordoned, "an administrator's cordon was removed")
        elif new.name in plan.POOL and new.cordoned and not self.nodes.problem:
            self.seen["cordons"] += not (old and old.cordoned)
            cordoned = [
                each.name for each in self.nodes if each.cordoned and each.name in plan.POOL
            ]
            self.require(len(cordoned) - 1 <= plan.BUDGET, f"budget exceeded: {sorted(cordoned)}")

    def _check_return(self, old, new):
        name, expected = new.name, self.world.taints[new.name]
        # A change first seen in a new list may be older than what the world did since.
        timely = not self.nodes.problem
        if new.restored and not (old and old.restored) and timely:
            self.seen["restores"] += 1
            found = custom_taints(new)
            self.require(expected <= found, f"lost taint on {name}: {expected - found}")
            self.require(found <= expected, f"resurrected taint on {name}: {found - expected}")
            temporary = new.has_taint("ToBeDeletedByClusterAutoscaler")
            self.require(not temporary, f"resurrected taint on {name}: the autoscaler's")
        if old and old.has_taint(marks.STARTUP_TAINT) and not new.has_taint(marks.STARTUP_TAINT):
            self.seen["releases"] += 1
            self.require(new.restored, f"gate opened early, before the restore: {name}")
            early = timely and name in self.world.held
            self.require(not early, f"gate opened early, before its DaemonSet: {name}")

    def _pod_changed(self, old, new):
        kubelets = self.world.kubelets
        if old and new and new.labels.get("app") == "web" and new.terminating > old.terminating:
            self.seen["evictions"] += 1
            ready = sum(pod.ready and not pod.terminating for pod in kubelets.find(app="web"))
            enough = ready >= plan.WEB_MINIMUM or not old.ready or kubelets.pods.problem
            self.require(enough, f"budget exceeded: only {ready} pods of web were ready")

    async def undone(self):
        return [
            *self._undone_on_nodes(),
            *self._undone_work(),
            *await self._undone_refresh(),
            *await self._undone_apps(),
        ]

    def _undone_work(self):
        for it in self.records:
            if it.finalizers or not it.finished:
                said = it.status.condition("Progressing").message
                yield f"the NodeMaintenance {it.name} is at {it.step}: {said}"

    def _undone_on_nodes(self):
        for node in self.nodes:
            name = node.name
            if node.deleted:
                yield f"finalizer left behind on {name}"
            if node.has_taint(marks.STARTUP_TAINT):
                yield f"{name} is still behind the startup taint"
            if name in plan.DEDICATED and custom_taints(node) != self.world.taints[name]:
                yield f"lost taint or resurrected taint on {name}: it has {custom_taints(node)}"
            if node.has_taint(marks.OUT_OF_SERVICE_TAINT) != (name in self.world.dead):
                yield f"the out-of-service taint of {name} is wrong"
            if name != plan.CORDONED and (
                node.cordoned or marks.REFRESHING_ANNOTATION in node.annotations
            ):
                yield f"cordon left behind on {name}"

    async def _undone_refresh(self):
        refresh = await self.world.client.find(resources.NODE_REFRESHES, "pool")
        status = (refresh or {}).get("status", {})
        if status.get("phase") in {"Succeeded", "Idle"} and status.get("lastRefreshTimestamp"):
            return []
        return [f"the refresh has not finished: {status}"]

    async def _undone_apps(self):
        read, problems = self.world.sandbox.read, []
        for name in plan.APPS:
            app = await read(objects.my_app(name))
            deployment = await read(objects.deployment(f"{name}-deployment"))
            service = await read(objects.manifest("v1", "Service", f"{name}-service"))
            if name not in self.world.images:
                done = not (app or deployment or service)
            else:
                pod = deployment["spec"]["template"]["spec"] if deployment else None
                done = (
                    service
                    and pod
                    and pod["containers"][0]["image"] == self.world.images[name]
                    and app.get("status", {}).get("state") == "Running"
                )
            if not done:
                problems.append(f"the MyApp {name} has not converged: {app and app.get('status')}")
        return problems
