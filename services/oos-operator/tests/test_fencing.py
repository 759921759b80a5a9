"""Fencing: the machine is off first and tainted second, whatever the endpoint does."""

import asyncio
from contextvars import copy_context

import pytest

from nodekeeper_common.api.client import write_guard
from nodekeeper_common.errors import NotLeaderError
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.outbound.server import OutboundError
from nodekeeper_sandbox.proxy import Before
from nodekeeper_sandbox.waiting import consistently, eventually
from oos_operator.fencing.endpoint import FenceEndpoint
from oos_operator_builders import (
    CLOUD,
    CONTROL_PLANE,
    EXCLUDED,
    LONG,
    MARK,
    a_node,
    add,
    add_dead,
    configured,
    is_tainted,
    kill,
    start,
    stay_untainted,
    tainted,
    until_withheld,
    withheld,
)
from oos_operator_fences import TOKEN, example_server, scripted_endpoint, self_signed, token_file

NO_OUTAGES = {"MAX_UNHEALTHY": "100%"}


async def off(node):
    return 200


async def power_off(url, **env):
    return await FenceEndpoint(url, configured(**env)).power_off(a_node())


async def test_the_taint_waits_for_the_endpoint_and_no_proxy_sees_the_token(sandbox, tmp_path):
    statuses = {"slow": 202}

    async def answer(node):
        return statuses.get(node, 204)

    slow = await add_dead(sandbox, "slow")
    quick = await add(
        sandbox, *(f"quick-{i}" for i in range(4))
    )  # More than the rate limit allows.
    await kill(quick)
    cloud = await add_dead(sandbox, "cloud", taints=[CLOUD])
    (alive,) = await add(sandbox, "alive")
    await alive.set_ready(False, ago=LONG)
    async with scripted_endpoint(answer) as endpoint, scripted_endpoint(off) as web_proxy:
        token = token_file(tmp_path)
        proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY"), web_proxy.url.removesuffix("/fence"))
        replica = await start(
            sandbox, FENCE_URL=endpoint.url, FENCE_TOKEN_FILE=str(token), **proxies, **NO_OUTAGES
        )
        for machine in (*quick, cloud):
            await machine.until(is_tainted)
        await eventually(lambda: len(endpoint.about("slow")) > 1)
        await until_withheld(replica, "fencing", 1)
        assert not await tainted([slow, alive])
        assert {token for _, token, _ in endpoint.requests} == {f"Bearer {TOKEN}"}

        (tmp_path / "new").write_text("rotated")
        (tmp_path / "new").replace(token)
        await eventually(lambda: endpoint.requests[-1][1] == "Bearer rotated")
        statuses["slow"] = 200
        assert (await slow.until(is_tainted)).annotations[MARK] == "fenced"

    assert endpoint.about("slow")[0] == {
        "node": "slow",
        "uid": slow.uid,
        "providerID": "sandbox://slow",
    }
    assert len(replica.logs("FencingStarted")) == len(endpoint.about("quick-0")) == 1
    assert not endpoint.about("cloud") + endpoint.about("alive") + web_proxy.requests


async def test_a_failing_endpoint_gives_no_taint_and_one_event(sandbox, tmp_path):
    statuses = {"broken": 500, "redirects": 307, "refuses": 401, "odd": 201}
    clues = {"hangs": "did not answer within 3s"}
    clues |= {name: f"answered {status}" for name, status in statuses.items()}

    async def answer(node):
        return statuses.get(node) or await asyncio.Event().wait()

    machines = await add(sandbox, *clues)
    await kill(machines)
    async with scripted_endpoint(answer) as endpoint:
        replica = await start(
            sandbox,
            FENCE_URL=f"{endpoint.url}?key={TOKEN}",
            FENCE_TOKEN_FILE=str(token_file(tmp_path)),
            FENCE_TIMEOUT="3s",
            LOG_LEVEL="debug",
            **NO_OUTAGES,
        )
        for machine in machines:
            await withheld(sandbox, machine, "fencing")
        await eventually(lambda: all(len(endpoint.about(name)) > 2 for name in statuses))

        assert not await tainted(machines)
        for name, clue in clues.items():
            (event,) = await sandbox.events(name, "OutOfServiceWithheld")
            assert (event["type"], event["count"]) == ("Warning", 1)
            assert clue in event["message"]
        assert {path for path, _, _ in endpoint.requests} == {f"/fence?key={TOKEN}"}
        assert await replica.metric("nodehealth_fence_requests_total", result="error") >= 9
    assert TOKEN not in replica.output()


async def test_more_hanging_requests_than_workers_delay_no_other_node(sandbox):
    async def answer(node):
        return 200 if node == "other" else await asyncio.Event().wait()

    await kill(await add(sandbox, *(f"hangs-{i}" for i in range(20))))
    async with scripted_endpoint(answer) as endpoint:
        await start(sandbox, FENCE_URL=endpoint.url, FENCE_TIMEOUT="1h", **NO_OUTAGES)
        await eventually(lambda: len(endpoint.requests) == 20)
        other = await add_dead(sandbox, "other")
        await other.until(is_tainted)
        assert len(endpoint.requests) == 21


async def test_a_retry_passes_the_guards_again_and_one_control_plane_node_is_fenced(sandbox):
    async def answer(node):
        return 202

    machines = await add(sandbox, "cp-1", "cp-2", labels=CONTROL_PLANE)
    await kill(machines)
    async with scripted_endpoint(answer) as endpoint:
        await start(sandbox, FENCE_URL=endpoint.url, **NO_OUTAGES)
        await eventually(lambda: len(endpoint.requests) > 1)
        first, second = sorted(machines, key=lambda each: not endpoint.about(each.name))
        await withheld(sandbox, second, "control-plane")
        assert not endpoint.about(second.name)

        await first.revive(ready=False, ago=LONG)
        await withheld(sandbox, first, "live-lease")
        await eventually(lambda: endpoint.about(second.name))
        asked = len(endpoint.about(first.name))
        await eventually(lambda: len(endpoint.about(second.name)) > 2)
        assert len(endpoint.about(first.name)) == asked


async def test_a_confirmation_is_not_used_for_the_next_failure(sandbox):
    statuses = [200]

    async def answer(node):
        return statuses[-1]

    machine = await add_dead(sandbox, "twice")
    async with scripted_endpoint(answer) as endpoint:
        await start(sandbox, FENCE_URL=endpoint.url, RECOVERY_THRESHOLD="0")
        await machine.until(is_tainted)
        await machine.reboot()
        await sandbox.event("twice", "OutOfServiceTaintRemoved")
        statuses.append(500)
        await machine.die(ago=LONG)
        await withheld(sandbox, machine, "fencing")
        await stay_untainted([machine])


async def test_a_lagging_cache_powers_off_no_node_that_was_excluded_or_deleted(sandbox):
    excluded, deleted, dead = machines = await add(sandbox, "excluded", "deleted", "dead")
    await kill(machines)
    proxy, changed = await sandbox.proxy(), asyncio.Event()
    proxy.inject(Before(asyncio.Event().wait), method="WATCH", path="/nodes")
    reads = proxy.inject(Before(changed.wait), method="GET", path="/nodes/|/kube-node-lease/")
    async with scripted_endpoint(off) as endpoint:
        await start(sandbox, proxy=proxy, wait=False, FENCE_URL=endpoint.url, **NO_OUTAGES)
        await eventually(lambda: reads.hits == 3)
        await excluded.edit(NodeChange(labels=EXCLUDED))
        await deleted.delete()
        changed.set()

        await dead.until(is_tainted)
        await consistently(lambda: not endpoint.about("excluded") + endpoint.about("deleted"))


async def test_a_dry_run_never_calls_the_endpoint(sandbox):
    await add_dead(sandbox, "dead")
    async with scripted_endpoint(off) as endpoint:
        await start(sandbox, FENCE_URL=endpoint.url, DRY_RUN="true")
        await sandbox.event("dead", "DryRun", "Would fence the machine")
        await consistently(lambda: not endpoint.requests, seconds=0.5)


async def test_the_example_server_fences_over_tls_once_its_certificate_is_trusted(
    sandbox, tmp_path
):
    certificate, key = self_signed(tmp_path, "fence")
    ca, _ = self_signed(tmp_path, "someone-else")
    machine = await add_dead(sandbox, "dead")
    flags = ("--tls-cert", certificate, "--tls-key", key, "--", "touch", "{node}.off")
    async with example_server(tmp_path, *flags) as port:
        replica = await start(
            sandbox,
            FENCE_URL=f"https://127.0.0.1:{port}/",
            FENCE_TOKEN_FILE=str(tmp_path / "token"),
            FENCE_CA_FILE=str(ca),
        )
        assert "not trusted" in (await withheld(sandbox, machine, "fencing"))["message"]
        await stay_untainted([machine])
        assert not (tmp_path / "dead.off").exists()

        (tmp_path / "new").write_bytes(certificate.read_bytes())
        (tmp_path / "new").replace(ca)
        await machine.until(is_tainted)
        assert (tmp_path / "dead.off").exists()
    assert len(replica.logs("OutOfServiceWithheld")) == 1


async def test_a_certificate_is_checked_against_the_system_and_the_host_name(tmp_path):
    certificate, key = self_signed(tmp_path, "fence", address="127.0.0.2")
    flags = ("--tls-cert", certificate, "--tls-key", key, "--", "touch", "{node}.off")
    async with example_server(tmp_path, *flags) as port:
        with pytest.raises(OutboundError, match="not trusted"):
            await power_off(f"https://127.0.0.1:{port}/")
        with pytest.raises(OutboundError, match="mismatch"):
            await power_off(f"https://127.0.0.1:{port}/", FENCE_CA_FILE=str(certificate))
    with pytest.raises(OutboundError, match="refused the connection"):
        await power_off(f"https://127.0.0.1:{port}/")


async def test_a_deposed_leader_powers_nothing_off():
    def deposed():
        raise NotLeaderError

    context = copy_context()
    context.run(write_guard.set, deposed)
    async with scripted_endpoint(off) as endpoint:
        with pytest.raises(NotLeaderError):
            await asyncio.create_task(power_off(endpoint.url), context=context)
        assert not endpoint.requests
        assert await power_off(endpoint.url) == "off"
