"""Room and canaries, as the controller and the command show them together."""

from node_refresh_builders import (
    add_nodes,
    apply_refresh,
    cordons,
    message_of,
    run_on,
    start,
    status_of,
    until_status,
)
from nodekeeper_common.api import resources
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import Rewrite
from nodekeeper_sandbox.waiting import eventually
from tests.forks import move_clock


def asking(cpu):
    requests = {"requests": {"cpu": str(cpu)}}
    return {"containers": [{"name": "app", "image": objects.IMAGE, "resources": requests}]}


async def test_a_node_without_room_waits_and_goes_once_there_is_some(sandbox, nodekeeper):
    a, _ = await add_nodes(sandbox, "a", "b")
    await run_on(sandbox, a, objects.deployment("db", **asking(40)))
    await sandbox.apply(
        objects.daemon_set("hog", nodeSelector={"kubernetes.io/hostname": "b"}, **asking(40))
    )
    await eventually(lambda: sandbox.kubelets.find(node="b"))
    replica = await start(sandbox)
    await apply_refresh(sandbox)

    status = await until_status(sandbox, "FindingNodes", "NoRoom", progress="1/2")
    assert "Deployment default/db with no ready pod" in message_of(status)
    await sandbox.event("a", "NoRoom", "pod default/db-")
    ((planned,),) = (each["nodes"] for each in (await nodekeeper.json("plan", "workers"))["plans"])
    assert (planned["state"], planned["holds"][0]["reason"]) == ("waiting", "NoRoom")
    assert planned["noPlace"][0]["reason"] == "not enough cpu (1 node)"
    assert "not enough cpu" in (await nodekeeper.json("status"))["refreshes"][0]["blockedBy"]
    assert "not enough cpu" in (await nodekeeper("explain", "a")).stdout
    assert cordons(replica) == ["b"]

    await add_nodes(sandbox, "outside", labels={})
    await until_status(sandbox, "Succeeded")
    await eventually(lambda: sandbox.kubelets.find(node="outside", app="db"))


async def test_the_rest_wait_for_the_canary_to_stay_well_and_for_approval(sandbox, nodekeeper):
    await add_nodes(sandbox, "a", "b", "c")
    await sandbox.apply(objects.daemon_set("storage"))
    await eventually(lambda: sum(pod.ready for pod in sandbox.kubelets.pods) == 3)
    await apply_refresh(sandbox, maxUnavailable=3, canary={"soakSeconds": 600, "approval": True})
    assert "no cycle running" in (await nodekeeper("approve", "workers", status=1)).stderr
    assert "there is no" in (await nodekeeper("approve", "typo", status=1)).stderr
    first = await start(sandbox)
    await until_status(sandbox, "WaitingCooldown", "Soaking")
    first.kill()

    async def storage_is(ready):
        await eventually(lambda: sandbox.kubelets.find(node="a")[0].ready == ready)

    broken = sandbox.kubelets.decree(Fate.UNREADY, lambda pod: pod.node == "a")
    await storage_is(False)
    replica = await start(sandbox)
    await until_status(sandbox, "Failed", "CanaryFailed")
    broken.lift()
    await storage_is(True)
    move_clock(replica, seconds=20)
    await until_status(sandbox, "WaitingCooldown", "Soaking")
    move_clock(replica, seconds=600)
    await until_status(sandbox, "WaitingCooldown", "AwaitingApproval")
    assert cordons(first, replica) == ["a"]

    admin, proxy = nodekeeper.env, await sandbox.proxy()
    proxy.inject(Rewrite(lambda _: {}), method="PATCH")
    nodekeeper.env = {"KUBECONFIG": str(await sandbox.kubeconfig("node-refresh", proxy))}
    assert "admission undid" in (await nodekeeper("approve", "workers", status=1)).stderr
    nodekeeper.env = admin

    cycle = (await status_of(sandbox))["cycle"]["id"]
    approved = await nodekeeper.json("approve", "workers")
    assert approved == {"name": "workers", "cycle": cycle, "canaries": ["a"], "changed": True}
    await until_status(sandbox, "Succeeded", progress="3/3")

    again = {"metadata": {"annotations": {"nodekeeper.io/refresh-now": "1"}}}
    await sandbox.client.patch(
        resources.NODE_REFRESHES, "workers", again | {"spec": {"canary": {"soakSeconds": 0}}}
    )
    await until_status(sandbox, "WaitingCooldown", "AwaitingApproval")
