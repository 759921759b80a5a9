"""A seeded state machine crosses everything that can happen to a node's work, in any order.

The invariants are judged from what really happened to the machines, which only this test knows.
"""

import asyncio
from collections import Counter

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from node_refresh.api.maintenance_status import Result, Step
from node_refresh_builders import JOB, REBOOT
from virtual_cluster import VirtualCluster

NODES = "abcd"
# Most of what can go wrong needs a node that is being worked on, so those are chosen first.
WHICH = st.sampled_from([0, 0, 0, 0, 1, 1, 2, 3])
THEN = st.sampled_from(["settle"] * 6 + ["nothing", "one reconcile", 1, 2, 3, 4, 6])
"""What the leader gets done before the next event. A number kills it after that many writes."""
SPECS = [{"action": REBOOT, "when": {"rebootRequired": True}}, {"action": REBOOT}, {"action": JOB}]
EVENTS = [
    *["progress"] * 9,
    *["start_job", "end_job", "fail_job", "delete_job", "reboot", "uncordon"] * 2,
    *["delete_node", "return_node", "pause", "resume", "resume", "hold", "urgent_hold", "release"],
    *["release", "ask", "edit_spec", "delete_owner", "new_leader", "retry", "skip", "minutes"],
    *["land_pod", "block_drain", "open_drain", "hour"],
]


class Crossings(RuleBasedStateMachine):
    seen = Counter()

    @initialize(spec=st.sampled_from(SPECS), budget=st.integers(1, 2), warm=st.integers(0, 3))
    def begin(self, spec, budget, warm):
        self.runner, self.cluster = (
            asyncio.Runner(loop_factory=asyncio.new_event_loop),
            VirtualCluster(*NODES),
        )
        self.reboots, self.budget, self.pods, self.blocked = (
            spec["action"] == REBOOT,
            budget,
            0,
            False,
        )
        self.spec, self.on_need = {**spec, "maxUnavailable": budget}, "when" in spec
        self.patched, self.rebooting = set(), set()
        """Nodes whose latest Job has worked, and those where it has run and awaits its reboot."""
        self.allowed_runs = Counter(NODES)
        cluster = self.cluster
        cluster.api.before_write = self.judge_write
        cluster.refuses = lambda _: self.blocked
        for node in NODES:
            cluster.set_condition(node, "RebootRequired")
            self.land_pod(node)
        cluster.apply(**self.spec)
        for _ in range(warm):
            self.happen("progress", 0, "settle")

    @rule(event=st.sampled_from(EVENTS), which=WHICH, then=THEN)
    def happen(self, event, which, then):
        cluster = self.cluster
        getattr(self, event)(sorted(NODES, key=lambda it: not cluster.caches.open_on(it))[which])
        cluster.now += cluster.now.resolution * 1000
        if then == "one reconcile":
            self.runner.run(cluster.reconcile_once())
        elif then != "nothing":
            cluster.killed_after = None if then == "settle" else cluster.writes + then
            self.runner.run(self.run_leader(until_killed=then != "settle"))
            self.seen.update((it.step, event) for it in cluster.caches.admitted)

    async def run_leader(self, *, until_killed):
        cluster = self.cluster
        while until_killed and cluster.killed_after and await cluster.reconcile_once():
            pass
        cluster.killed_after = None
        if not until_killed:
            await cluster.settle()
            await cluster.settle(seconds=2)
            self.judge_at_rest()

    # The events.

    def progress(self, _):
        """Everything that is under way goes one step further, and goes well."""
        for node in NODES:
            if node in self.rebooting:
                self.reboot(node)
            elif (pod := self.cluster.job_pod(node)) and pod.job.started:
                self.end_job(node)
            else:
                self.start_job(node)
        free = [it.name for it in self.cluster.caches.nodes if not it.cordoned]
        for _ in range(len(NODES) - len(self.apps()) if free else 0):
            self.land_pod(free[-1])

    def start_job(self, node):
        if self.cluster.node(node) and (pod := self.cluster.job_pod(node)) and not pod.job.started:
            self.cluster.start_job(node)
            self.rebooting |= {node} if self.reboots else set()

    def end_job(self, node, code=0):
        self.start_job(node)
        if (pod := self.cluster.job_pod(node)) and pod.job.started:
            self.cluster.end_job(node, code)
            if code:
                self.rebooting.discard(node)
            elif not self.reboots:
                self.patched.add(node)

    def fail_job(self, node):
        self.end_job(node, 1)

    def delete_job(self, node):
        if self.cluster.job_pod(node):
            self.cluster.delete_job(node)
            self.rebooting.discard(node)

    def reboot(self, node):
        if self.cluster.node(node):
            self.cluster.reboot(node)
            self.patched |= {node} & self.rebooting
            self.rebooting.discard(node)
            # A kubelet reports its boot before it starts a pod. If no leader saw that order, the
            # pod could not be told from one that ran before the reboot.
            if self.cluster.job_pod(node):
                self.runner.run(self.cluster.settle())

    def uncordon(self, node):
        self.cluster.cordon(node, False)

    def delete_node(self, node):
        self.cluster.api.remove("nodes", node)

    def return_node(self, _):
        for node in (it for it in NODES if not self.cluster.node(it)):
            self.cluster.add_node(node, new=True)
            self.reboot(node)

    def pause(self, _):
        self.cluster.set_paused(True)

    def resume(self, _):
        self.cluster.set_paused(False)

    def hold(self, node, **spec):
        if not self.cluster.named(name := f"hold-{node}-{len(spec)}"):
            self.cluster.ask(node, name, **spec)

    def urgent_hold(self, node):
        self.hold(node, urgent=True)

    def ask(self, node):
        if not self.cluster.named(f"on-{node}"):
            self.allowed_runs[node] += 1
            self.cluster.ask(node, action=self.spec["action"])

    def release(self, _):
        for it in [it for it in self.cluster.caches.maintenances if it.by_hand and not it.finished]:
            self.cluster.api.remove("nodemaintenances", it.name)

    def edit_spec(self, _):
        self.spec["workloadReadyTimeoutSeconds"] = (
            self.spec.get("workloadReadyTimeoutSeconds", 600) + 1
        )
        if not self.cluster.caches.refreshes.get("workers") and not self.on_need:
            self.allowed_runs.update(NODES)  # A new NodeRefresh begins a cycle of its own.
        self.cluster.apply(**self.spec)

    def delete_owner(self, _):
        self.cluster.api.remove("noderefreshes", "workers")

    def new_leader(self, _):
        self.cluster.elect()

    def retry(self, node):
        if (it := self.cluster.record(node)) and it.result is Result.FAILED and not it.is_hold:
            self.allowed_runs[node] += 1
            self.cluster.retry(node)

    def skip(self, node):
        if (it := self.cluster.record(node)) and not (it.finished or it.is_hold):
            self.cluster.skip(node)

    def land_pod(self, node):
        if (found := self.cluster.node(node)) and not found.cordoned:
            self.pods += 1
            self.cluster.add_pod(f"web-{self.pods}", node)

    def block_drain(self, _):
        self.blocked = True

    def open_drain(self, _):
        self.blocked = False

    def minutes(self, _):
        self.cluster.now += 180_000_000 * self.cluster.now.resolution

    def hour(self, _):
        for node in NODES:
            self.minutes(node), self.minutes(node), self.minutes(node)

    # The invariants.

    def apps(self, node=None):
        return [it for it in self.cluster.caches.pods if not it.job and node in {None, it.node}]

    def judge_write(self, plural, old, new):
        cluster, name = self.cluster, new["metadata"]["name"]
        if plural == "jobs" and old and old["spec"]["suspend"] and not new["spec"]["suspend"]:
            node = new["spec"]["template"]["spec"]["nodeName"]
            assert cluster.node(node).cordoned, "a Job starts on an open node"
            assert not self.apps(node), "a Job starts beside an application"
            assert not cluster.job_pod(node), "a Job starts beside another"
            assert not cluster.context.view().pause, "a Job starts during the pause"
            self.patched.discard(node), self.rebooting.discard(node)
        if (
            plural == "nodes"
            and old["spec"].get("unschedulable")
            and not new["spec"]["unschedulable"]
        ):
            assert not cluster.job_pod(name), "a node is uncordoned under its Job"
            holds = [it for it in cluster.caches.open_on(name) if it.is_open_hold]
            assert not any(it.status.hold_time for it in holds), "a held node is uncordoned"
        if plural == "nodemaintenances" and old:
            self.judge_status(cluster.named(name), new.get("status", {}))

    def judge_status(self, it, status):
        cluster, node = self.cluster, it.node_name
        if (
            status.get("outcome", {}).get("reason") == "Verified"
            and it.result is not Result.SUCCEEDED
        ):
            cured = self.on_need and not (it.by_hand or self.is_due(cluster.node(node)))
            assert cured or node in self.patched, (
                "success is reported for a node that was not patched"
            )
        owner = cluster.caches.refreshes.get("workers")
        if (
            it.step is Step.PENDING
            and status.get("step") == "Admitted"
            and owner
            and not it.spec.urgent
        ):
            taken = {each.node_name for each in cluster.caches.admitted} - {node}
            taken |= {each for each in NODES if cluster.node(each) and cluster.job_pod(each)}
            assert len(taken - {node}) < self.budget, "the budget is overspent"
            assert not [
                each
                for each in cluster.caches.admitted
                if each.failure and "workers" in each.status.pools
            ]

    def judge_at_rest(self):
        cluster = self.cluster
        for node in cluster.caches.nodes:
            assert node.cordoned or not cluster.job_pod(node.name), "a Job is on an open node"
        for it in cluster.caches.maintenances:
            node = cluster.node(it.node_name)
            if it.status.condition("Drained").status == "True":
                assert node.cordoned, "an open node is called drained"
                assert not self.apps(node.name), "a node with a pod is called drained"
            if it.is_open_hold and node and it.spec.urgent and not cluster.job_pod(node.name):
                assert node.cordoned, "an urgent hold has not cordoned"
            assert (it.status.phase == "Failed") == (
                it.status.condition("Stalled").status == "True"
            )
        ran = Counter(
            node
            for it in cluster.caches.maintenances
            for node in [it.node_name] * len(it.status.runs)
        )
        assert self.on_need <= (ran <= self.allowed_runs), "an action ran again by itself"
        if cluster.caches.refreshes.get("workers") and cluster.up_to_date():
            assert not [it for it in cluster.caches.admitted if it.failure and not it.is_hold]
            assert not [it for it in cluster.caches.nodes if self.on_need and self.is_due(it)]

    @staticmethod
    def is_due(node):
        return any((it.type, it.status) == ("RebootRequired", "True") for it in node.conditions)

    def teardown(self):
        """However things stand, the ways out lead to a cluster with no work left, and no cordon."""
        if not hasattr(self, "runner"):
            return
        try:
            self.runner.run(self.run_leader(until_killed=False))
            for event in ("resume", "open_drain", "return_node", "release", "edit_spec"):
                self.happen(event, 0, "settle")
            for _ in range(40):
                self.follow_ways_out()
                self.happen("progress", 0, "settle")
                if not self.cluster.caches.admitted:
                    break
                self.minutes(None)
            assert not [(it.name, it.step) for it in self.cluster.caches.admitted]
            assert not list(self.cluster.caches.marked)
        finally:
            self.runner.close()

    def follow_ways_out(self):
        for it in list(self.cluster.caches.admitted):
            if it.step is Step.FAILED:
                self.cluster.annotate("nodemaintenances", it.name, skip="given up")


def test_no_order_of_events_breaks_an_invariant():
    run_state_machine_as_test(
        Crossings,
        settings=settings(max_examples=40, stateful_step_count=25, phases=[Phase.generate]),
    )

    reached = {step for step, _ in Crossings.seen}
    assert reached >= {Step.DRAINING, Step.HELD, Step.ACTING, Step.FAILED, Step.RECOVERING}
