"""A DaemonSet in a namespace that Pod Security restricts can't keep new nodes closed."""

import pytest

from ds_taint_manager.diagnosis import checkup, explain
from ds_taint_manager.policy.needs import WaitReason
from ds_taint_manager.resources.namespaces import ENFORCE_LABEL
from ds_taint_manager.settings import Settings
from ds_taint_manager_builders import (
    GATE,
    a_daemon_set,
    a_node,
    agent,
    is_open,
    start,
    stays_closed,
    verdict_on,
    wait_reasons,
)
from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.marks import IGNORE_LABEL
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster
from nodekeeper_sandbox.kubelets import Fate


@pytest.mark.parametrize(
    ("env", "awaited"),
    [
        ({}, False),
        ({"DAEMONSET_NAMESPACES": "tenant"}, True),
        ({"REQUIRED_DAEMONSETS": "tenant/agent"}, True),
        ({"REQUIRED_DAEMONSET_SELECTOR": "tier=node"}, True),
    ],
)
def test_a_daemon_set_in_a_restricted_namespace_counts_only_if_it_is_chosen(env, awaited):
    tenants = a_daemon_set("agent", {"namespace": "tenant", "labels": {"tier": "node"}})
    verdict = verdict_on(a_node(GATE), [tenants], restricted={"tenant"}, **env)
    assert wait_reasons(verdict) == ({"tenant/agent": WaitReason.NO_POD} if awaited else {})


async def test_the_gate_follows_a_namespaces_level_and_doctor_names_what_it_skips(sandbox):
    async def enforce(level):
        labels = {"metadata": {"labels": {ENFORCE_LABEL: level}}}
        await sandbox.client.patch(resources.NAMESPACES, "gate-tenant", labels)

    async def look():
        return Cluster(sandbox.client, Store(await sandbox.client.list(NODES)), utc_now())

    async def named(**env):
        found = await checkup(await look(), Settings.from_env(env), running=True)
        return [each.subject for each in found]

    await sandbox.namespace("gate-tenant")
    sandbox.kubelets.decree(Fate.PULL_ERROR)
    by_key, blanket = agent("by-key"), agent("blanket", tolerations=[{"operator": "Exists"}])
    for daemon_set in (by_key, blanket):
        await sandbox.apply(daemon_set, "gate-tenant")
    await start(sandbox)
    for level in ("baseline", "restricted"):
        await enforce("privileged")
        machine = await sandbox.kubelets.add(level, taints=[GATE])
        await stays_closed(sandbox, machine, "gate-tenant/by-key")
        assert await named() == []
        await enforce(level)
        await machine.until(is_open)

    await sandbox.stop_services()
    await sandbox.kubelets.add("new", taints=[GATE])
    assert [each.state for each in await explain(await look(), Settings())] == ["opening"]
    assert await named() == ["DaemonSet gate-tenant/by-key"]
    assert await named(DAEMONSET_NAMESPACES="gate-tenant") == []
    by_key["metadata"]["labels"] = {IGNORE_LABEL: "true"}
    await sandbox.apply(by_key, "gate-tenant")
    assert await named() == []
