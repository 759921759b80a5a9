"""The real reconcilers in virtual time. A test plays the machines, the people and the clock."""

import asyncio
from collections import defaultdict
from contextlib import ExitStack
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

from node_refresh.api.maintenance import MAINTENANCES
from node_refresh.api.refresh import REFRESHES
from node_refresh.cluster.budgets import DISRUPTION_BUDGETS
from node_refresh.cluster.caches import Caches
from node_refresh.cluster.pods import PODS
from node_refresh.cluster.volumes import ATTACHMENTS
from node_refresh.context import Context
from node_refresh.maintenance.admission import Admission
from node_refresh.maintenance.pruning import Pruning
from node_refresh.maintenance.reconciler import MaintenanceReconciler
from node_refresh.refresh.reconciler import RefreshReconciler
from node_refresh.wakeups import Wakeups
from node_refresh_builders import JOBS, NOW, POOL, SETTINGS
from nodekeeper_common.clock import format_time
from nodekeeper_common.errors import ConflictError, ThrottledError
from nodekeeper_common.nodes.node import DETAILED_NODES
from nodekeeper_common.on_call import pause
from nodekeeper_common.runtime.term import Term
from nodekeeper_sandbox import objects
from virtual_api import VirtualApi

_MOST_RECONCILES = 2000


class Killed(BaseException):
    """Ends the leader in the middle of a reconcile."""


class _Queue:
    """Stands in for a Controller. It has no workers, so the cluster decides what runs next."""

    def __init__(self, keys, reconcile=None):
        self.keys, self.reconcile, self.due = keys, reconcile, {}

    def enqueue(self, key):
        self.due[key] = NOW

    def enqueue_all(self):
        self.due |= dict.fromkeys(self.keys(), NOW)


class VirtualCluster:
    def __init__(self, *nodes, settings=SETTINGS):
        self.now, self.settings, self._numbers = NOW, settings, count()
        self.api = api = VirtualApi(lambda: self.now)
        api.evict = self._evict
        kinds = (DETAILED_NODES, REFRESHES, MAINTENANCES, PODS, DISRUPTION_BUDGETS, ATTACHMENTS)
        self.caches, self._pauses = Caches(*map(api.informer, kinds)), api.informer(pause.PAUSES)
        self.events, self.evicted, self.started, self.cordoned = [], [], [], []
        """Each Event; each evicted pod; and the node of each Job that started, and each cordon."""
        self.writes, self.killed_after, self.stale, self.stepped_down = 0, None, None, 0
        self.refuses = lambda pod: False
        """Whether the Eviction API refuses a pod."""
        self.on_evicted = lambda pod: None
        api.after_write = self._after_write
        for name in ("patch", "reimage"):
            api.put(
                "podtemplates", {"metadata": {"name": name}, "template": objects.pod_template(name)}
            )
        for name in nodes:
            self.add_node(name)
        self._term = ExitStack()
        self.elect()

    def elect(self):
        """A new leader, which remembers nothing."""
        self._term.close()
        caches, nothing = self.caches, lambda *_, **__: None
        term = Term(SimpleNamespace(create_task=lambda work: work.close()), self._term)
        nodes = _Queue(
            lambda: sorted({*caches.nodes.keys(), *(it.node_name for it in caches.maintenances)})
        )
        self.context = context = Context(
            client=self.api,
            clock=lambda: self.now,
            events=SimpleNamespace(emit=self._emit, would=nothing),
            settings=self.settings,
            caches=caches,
            nodes=caches.nodes,
            refreshes=caches.refreshes,
            maintenances=caches.maintenances,
            pods=caches.pods,
            pauses=self._pauses,
            why_stale=lambda: self.stale,
            watches=SimpleNamespace(keep=nothing, close=nothing),
            step_down=lambda: setattr(self, "stepped_down", self.stepped_down + 1),
            wake_node=nodes.enqueue,
        )
        nodes.reconcile = MaintenanceReconciler(context).reconcile
        refreshes = _Queue(caches.refreshes.keys, RefreshReconciler(context, term).reconcile)
        admission = _Queue(lambda: ["pending"], Admission(context).reconcile)
        self._wakeups = Wakeups(context, refreshes, admission, nodes, _Queue(list))
        self._wakeups.follow(term)
        self._queues = (
            nodes,
            admission,
            refreshes,
            _Queue(lambda: [""], Pruning(context).reconcile),
        )
        for queue in self._queues:
            queue.enqueue_all()

    async def settle(self, **later):
        """Moves the clock, and runs what is woken or due until nothing is."""
        self.now += timedelta(**later)
        for _ in range(_MOST_RECONCILES):
            if not await self.reconcile_once():
                return
        raise AssertionError("the reconcilers never come to rest")

    async def reconcile_once(self):
        ready = ((it, key) for it in self._queues for key, at in it.due.items() if at <= self.now)
        if not (found := next(ready, None)):
            if changed := self._wakeups.cluster_changed.is_set():
                self._wakeups.cluster_changed.clear()
                self._wakeups.wake_all()
            return changed
        queue, key = found
        del queue.due[key]
        try:
            if wake := await queue.reconcile(key):
                queue.due.setdefault(key, wake)
        except ConflictError:
            queue.enqueue(key)
        except Killed:
            self.elect()
        await asyncio.sleep(0)
        return True

    def _emit(self, resource, about, reason, message, **_):
        self.events.append(SimpleNamespace(about=about.name, reason=reason, message=message))

    def _evict(self, pod):
        name = pod["metadata"]["name"]
        if self.refuses(name):
            raise ThrottledError("a budget refuses it", status=429)
        self.evicted.append(name)
        self.api.remove("pods", name)
        self.on_evicted(name)

    def _after_write(self, plural, old, new):
        self.writes += 1
        if (
            plural == "nodes"
            and new["spec"].get("unschedulable")
            and not old["spec"].get("unschedulable")
        ):
            self.cordoned.append(new["metadata"]["name"])
        if plural == "jobs" and old:
            self._follow_job(old, new)
        if self.killed_after and self.writes >= self.killed_after:
            self.killed_after = None
            raise Killed

    def _follow_job(self, old, new):
        """What the Job controller and the garbage collector do."""
        name, template = new["metadata"]["name"], new["spec"]["template"]
        if "deletionTimestamp" in new["metadata"]:
            self.api.remove("pods", name)
        elif old["spec"]["suspend"] and not new["spec"]["suspend"]:
            self.started.append(template["spec"]["nodeName"])
            owner = {"kind": "Job", "name": name, "uid": new["metadata"]["uid"], "controller": True}
            metadata = {**template["metadata"], "name": name, "namespace": JOBS}
            pod = {"metadata": metadata | {"ownerReferences": [owner]}, "spec": template["spec"]}
            self.api.put("pods", pod | {"status": {"phase": "Pending"}})

    # What machines do.

    def add_node(self, name, labels=None, *, new=False, finalizers=(), **info):
        created = format_time(self.now if new else NOW - timedelta(days=30))
        metadata = {"name": name, "labels": POOL | (labels or {}), "creationTimestamp": created}
        status = {
            "allocatable": {"cpu": "8", "pods": "110"},
            "nodeInfo": {"bootID": f"boot-{next(self._numbers)}", **info},
            "conditions": [
                {"type": kind, "status": str(kind == "Ready"), "lastTransitionTime": created}
                for kind in ("Ready", "RebootRequired")
            ],
        }
        node = {"metadata": metadata | {"finalizers": finalizers}, "spec": {}, "status": status}
        self.api.put("nodes", node)

    def set_condition(self, node, kind, status=True):
        if stored := self.api.one("nodes", node):
            others = [it for it in stored["status"]["conditions"] if it["type"] != kind]
            new = {"type": kind, "status": str(status), "lastTransitionTime": format_time(self.now)}
            self.api.edit("nodes", node, {"status": {"conditions": [*others, new]}})

    def reboot(self, node):
        """A running Job's pod is killed, and the pending reboot is done."""
        if (pod := self.job_pod(node)) and pod.job.started:
            self.end_job(node, 137)
        self.api.edit(
            "nodes", node, {"status": {"nodeInfo": {"bootID": f"boot-{next(self._numbers)}"}}}
        )
        self.set_condition(node, "RebootRequired", False)

    def job_pod(self, node):
        return next((it for it in self.caches.pods_on[node] if it.job and not it.finished), None)

    def start_job(self, node):
        self._report_job(node, "Running", {"running": {"startedAt": format_time(self.now)}})

    def end_job(self, node, code=0):
        ended = {"terminated": {"startedAt": format_time(self.now), "exitCode": code}}
        pod = self.job_pod(node)
        self._report_job(node, "Failed" if code else "Succeeded", ended)
        self.conclude_job(pod, "Failed" if code or pod.terminating else "Complete")

    def conclude_job(self, pod, condition):
        status = {"conditions": [{"type": condition, "status": "True"}]}
        self.api.edit("jobs", pod.name, {"status": status})
        self.context.wake_node(pod.node)

    def keep_pod(self, name, kept=True):
        """Makes a deleted pod stay, as its kubelet does until it has reported the pod's end."""
        self.api.edit("pods", name, {"metadata": {"finalizers": ["kubelet"] * kept}})

    def hold_up_job(self, node, reason):
        self._report_job(node, "Pending", {"waiting": {"reason": reason}})

    def _report_job(self, node, phase, state):
        status = {"phase": phase, "containerStatuses": [{"state": state}]}
        self.api.edit("pods", self.job_pod(node).name, {"status": status})

    def delete_job(self, node):
        name = self.job_pod(node).name
        self.api.remove("jobs", name)
        self.api.remove("pods", name)

    def add_pod(self, name, node, kind="Operator", *, ready=True, annotations=None, **spec):
        """Its owner is named by the part of its name before the dash. `kind=None` makes it bare."""
        owner = {"apiVersion": "example.test/v1", "kind": kind, "name": name.partition("-")[0]}
        metadata = {"name": name, "namespace": "default", "annotations": annotations or {}}
        metadata["labels"] = {"app": owner["name"]}
        metadata["ownerReferences"] = [owner | {"uid": "owner", "controller": True}] * bool(kind)
        if kind == "DaemonSet":
            self.api.put("daemonsets", objects.daemon_set(owner["name"]))
        self.api.put("pods", {"metadata": metadata, "spec": {"nodeName": node, **spec}})
        self.set_ready(name, ready)

    def set_ready(self, pod, ready=True):
        condition = {
            "type": "Ready",
            "status": str(ready),
            "lastTransitionTime": format_time(self.now),
        }
        status = {"phase": "Running", "conditions": [condition], "startTime": format_time(NOW)}
        self.api.edit("pods", pod, {"status": status})

    # What people do.

    def apply(self, name="workers", labels=POOL, **spec):
        manifest, old = (
            objects.node_refresh(name, labels, **spec),
            self.api.one("noderefreshes", name),
        )
        self.api.put("noderefreshes", {**manifest, **(old or {}), "spec": manifest["spec"]}, old)

    def ask(self, node, name=None, **spec):
        """Creates a NodeMaintenance by hand, which is a hold unless it has an action."""
        self.api.put(
            "nodemaintenances", objects.node_maintenance(name or f"on-{node}", node, **spec)
        )

    def annotate(self, plural, name, **annotations):
        named = {f"nodekeeper.io/{key.replace('_', '-')}": it for key, it in annotations.items()}
        self.api.edit(plural, name, {"metadata": {"annotations": named}})

    def retry(self, node):
        self.annotate(
            "nodemaintenances", self.record(node).name, retry=str(next(self._numbers)), skip=None
        )

    def skip(self, node):
        self.annotate("nodemaintenances", self.record(node).name, skip="it is known to be broken")

    def cordon(self, node, cordoned=True):
        self.api.edit("nodes", node, {"spec": {"unschedulable": cordoned}})

    def set_paused(self, paused):
        self.api.remove("configmaps", pause.NAME)
        if paused:
            metadata = {"name": pause.NAME, "namespace": self.settings.pod_namespace}
            self.api.put("configmaps", {"metadata": metadata})

    # What anyone can see.

    def node(self, name):
        return self.caches.nodes.get(name)

    def record(self, node):
        """The node's latest NodeMaintenance."""
        return next(reversed(self.caches.records_of(node)), None)

    def named(self, name):
        return self.caches.maintenances.get(name)

    def doing(self, node):
        """The step of that NodeMaintenance, and what it waits for or how it ended."""
        it = self.record(node)
        return it and (it.step, it.status.condition("Progressing").reason)

    def status(self, name="workers"):
        return self.caches.refreshes.get(name).status

    async def reason(self, name="workers"):
        """What the NodeRefresh waits for, once a status that was held back has been stored."""
        await self.settle()
        await self.settle(seconds=2)
        return self.status(name).condition("Progressing").reason

    def up_to_date(self, name="workers"):
        return self.status(name).condition("UpToDate").status == "True"

    def states(self, name="workers"):
        """The names of the pool's nodes by their state."""
        found = defaultdict(str)
        pool = self.context.view().pool(self.caches.refreshes.get(name))
        for node in sorted(pool.standings):
            found[pool.standings[node].state.value] += node
        return dict(found)

    def told(self, about, reason):
        return [it.message for it in self.events if (it.about, it.reason) == (about, reason)]

    async def patch(self, node):
        """Plays a Job that works, and its reboot."""
        self.start_job(node)
        await self.settle()
        if self.record(node).last_action.expect_reboot:
            self.reboot(node)
        else:
            self.end_job(node)
        await self.settle()
