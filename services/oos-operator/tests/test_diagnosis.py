"""What `nodekeeper explain` and `doctor` are told, with and without a running operator."""

import sys
from datetime import timedelta

from nodekeeper_common.api import resources
from nodekeeper_common.clock import format_time, parse_time, utc_now
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster, Note
from nodekeeper_sandbox import processes
from oos_operator.diagnosis import checkup, explain
from oos_operator_builders import (
    CLOUD,
    CONTROL_PLANE,
    EXCLUDED,
    KEY,
    LONG,
    MARK,
    TAINT,
    TIMER,
    ZONE,
    add,
    add_dead,
    configured,
    kill,
    start,
    withheld,
)
from oos_operator_fences import scripted_endpoint

OURS = {"taints": [TAINT], "annotations": {MARK: "unfenced"}}
FOREIGN = {"taints": [f"{KEY}=nodeshutdown:NoExecute"]}


async def look(sandbox):
    return Cluster(sandbox.client, Store(await sandbox.client.list(NODES)), utc_now())


async def store_outages(sandbox, text):
    body = {"metadata": {"name": "oos-operator-outages"}, "data": {"outages.json": text}}
    await sandbox.client.create(resources.CONFIG_MAPS, body, namespace="default")


async def test_every_kind_of_wait_is_explained_while_the_operator_is_down(sandbox):
    await add(sandbox, *(f"well-{i}" for i in range(12)))
    await kill(await add(sandbox, "dark-1", "dark-2", labels={ZONE: "a"}))
    await add_dead(sandbox, "cooling", labels={ZONE: "b"})
    await store_outages(sandbox, f'[{{"zone":"b","began":"{format_time(utc_now())}"}}]')
    await add_dead(sandbox, "recent", ago=timedelta(minutes=1))
    await (await sandbox.kubelets.add("sick")).set_ready(False, ago=LONG)
    holder = await add_dead(sandbox, "cp-1", labels=CONTROL_PLANE)
    taint = Taint(key=KEY, value="shutdown", effect="NoExecute", time_added=format_time(utc_now()))
    await holder.edit(NodeChange(taints=(taint,), annotations={MARK: "unfenced"}))
    await add_dead(sandbox, "cp-2", labels=CONTROL_PLANE)
    await add_dead(sandbox, "limited")
    await add_dead(sandbox, "off", taints=[CLOUD])
    await add_dead(sandbox, "excluded", labels=EXCLUDED)
    await add(sandbox, "back", **OURS)
    await add(sandbox, "foreign", **FOREIGN)
    await add(sandbox, "bare-mark", annotations={MARK: "fenced"})
    cluster, settings = (
        await look(sandbox),
        configured(**TIMER, MAX_UNFENCED="1", POD_NAMESPACE="default"),
    )

    told = {each.node: each for each in await explain(cluster, settings)}

    expected = {
        "dark-1": ("withheld", "mass-outage: "),
        "dark-2": ("withheld", "in zone a"),
        "cooling": ("withheld", "storm-cooldown: "),
        "recent": ("not-ready", "less than 5m"),
        "sick": ("withheld", "live-lease: "),
        "cp-1": ("out-of-service", "not Ready"),
        "cp-2": ("withheld", "cp-1"),
        "limited": ("withheld", "pace: "),
        "off": ("due", None),
        "excluded": ("excluded", "exclude-from-remediation"),
        "back": ("recovering", "less than 1m"),
        "foreign": ("foreign-taint", "nodeshutdown"),
        "bare-mark": ("stale-mark", None),
    }
    assert told.keys() == expected.keys()
    for name, (state, cause) in expected.items():
        assert told[name].state == state, told[name]
        assert not cause or (cause in told[name].held_by and told[name].way_out), told[name]
    # Its threshold ends sooner, but the taint of cp-1 uses up the rate limit until then.
    assert told["recent"].at == parse_time(taint.time_added) + timedelta(seconds=301)
    assert f"kubectl taint node limited {TAINT}" in told["limited"].way_out
    assert "2 of 2 nodes in zone a are not Ready" in told["dark-1"].sees

    (sick,) = await explain(cluster, settings, only="sick")
    assert "its Ready condition says KubeletNotReady: container runtime is down" in sick.sees
    found = {each.subject: each for each in await checkup(cluster, settings, running=True)}
    for name, (state, cause) in expected.items():
        if state == "withheld":
            assert cause in found[f"node/{name}"].problem
    assert "node/recent" not in found

    (well,) = await explain(cluster, settings, only="well-0")
    assert well.state == "ok"
    assert any("Lease is live" in fact for fact in well.sees)


async def test_many_nodes_are_explained_from_one_list_of_leases(sandbox):
    machines = await add(sandbox, *(f"n{i}" for i in range(27)))
    assert await explain(await look(sandbox), configured()) == []
    await kill(machines[1:])
    await machines[0].set_ready(False, ago=LONG)

    told = await explain(await look(sandbox), configured())

    causes = [each.held_by.partition(":")[0] for each in told]
    assert causes == ["live-lease", *["mass-outage"] * 26]


async def test_a_failing_fence_is_explained_in_the_operators_own_words(sandbox):
    async def answer(node):
        return 503

    machine = await add_dead(sandbox, "dead")
    async with scripted_endpoint(answer) as endpoint:
        settings = configured(FENCE_URL=endpoint.url)
        (before,) = await explain(await look(sandbox), settings, only="dead")
        await start(sandbox, FENCE_URL=endpoint.url)
        await withheld(sandbox, machine, "fencing")
        (after,) = await explain(await look(sandbox), settings, only="dead")

    assert before.state == "fencing"
    assert (after.state, after.held_by) == ("withheld", "fencing: the fence endpoint answered 503")


async def test_the_checkup_finds_each_problem(sandbox):
    async def subjects(*, running=True, **env):
        settings = configured(POD_NAMESPACE="default", **env)
        findings = await checkup(await look(sandbox), settings, running=running)
        return [finding.subject for finding in findings if not isinstance(finding, Note)]

    await add_dead(sandbox, "ours", **OURS)
    assert await subjects() == []
    for env, notes in [({}, 1), (TIMER, 1), ({"FENCE_REDFISH_FILE": "/f"}, 0)]:
        findings = await checkup(await look(sandbox), configured(**env), running=True)
        assert sum(isinstance(each, Note) for each in findings) == notes
    assert await subjects(FENCE_REDFISH_FILE="/f") == ["oos-operator"]
    assert await subjects(FENCE_POWER_ON="true") == ["oos-operator"]
    assert await subjects(running=False) == ["node/ours"]
    assert await subjects(DRY_RUN="true") == []
    assert await subjects(FENCE_TOKEN_FILE="/etc/fence/token") == ["oos-operator"]
    assert await subjects(REQUIRE_STALE_LEASE="false", **TIMER) == ["oos-operator"]
    assert await subjects(REQUIRE_STALE_LEASE="false", FENCE_URL="http://127.0.0.1/") == []

    await add(sandbox, "foreign", **FOREIGN)
    await store_outages(sandbox, "[7]")
    assert await subjects() == ["node/foreign", "configmap/oos-operator-outages"]


async def test_the_diagnosis_loads_neither_the_web_stack_nor_the_services_metrics():
    script = "import sys, oos_operator.diagnosis; print(*sys.modules)"
    loaded = set((await processes.run(sys.executable, "-c", script)).stdout.split())
    assert "oos_operator.policy.decision" in loaded
    assert not loaded & {"fastapi", "nodekeeper_common.service.host", "oos_operator.metrics"}
