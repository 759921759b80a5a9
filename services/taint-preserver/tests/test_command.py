import pytest

from nodekeeper_common.errors import NodekeeperError
from nodekeeper_sandbox import chart
from nodekeeper_sandbox.proxy import Fail
from taint_preserver_builders import (
    FINALIZER,
    GPU,
    RESTORED,
    WRITES,
    config_map,
    custom,
    saved,
    store,
    stored,
)

OTHER = "example.com/other"


async def held(sandbox, name, *finalizers):
    return await sandbox.kubelets.add(
        name, taints=[GPU], annotations={RESTORED: "1"}, finalizers=[FINALIZER, *finalizers]
    )


async def test_cleanup_saves_a_last_time_and_removes_only_our_finalizers(sandbox):
    running, dying = await held(sandbox, "running", OTHER), await held(sandbox, "dying")
    await dying.delete(wait=False)
    waiting = await sandbox.kubelets.add("waiting", finalizers=[FINALIZER])
    unmarked = await sandbox.kubelets.add("unmarked", taints=[GPU], finalizers=[FINALIZER])
    await store(sandbox, config_map("running", "removed:NoSchedule"))
    untouched = await store(sandbox, config_map("waiting", GPU))

    dry_run = await sandbox.run("taint-preserver", "cleanup", env={"DRY_RUN": "true"})
    assert (dry_run.returncode, dry_run.stdout.count("would save")) == (0, 3)
    assert FINALIZER in (await running.get()).finalizers
    assert await stored(sandbox, "dying") is None

    done = await sandbox.run("taint-preserver", "cleanup")

    assert done.returncode == 0, done.stderr
    await dying.gone()
    for machine in (running, dying, unmarked):
        await saved(sandbox, machine, GPU)
    node = await running.get()
    assert (node.finalizers, custom(node)) == ((OTHER,), {GPU})
    assert (await waiting.get()).finalizers == ()
    assert await stored(sandbox, "waiting") == untouched


async def test_a_cleanup_that_cannot_save_fails_and_holds_only_what_would_be_lost(sandbox):
    running, dying = await held(sandbox, "running"), await held(sandbox, "dying")
    await dying.delete(wait=False)
    proxy = await sandbox.proxy()
    proxy.inject(Fail(403), method=f"GET|{WRITES}", path="configmaps")
    env = {"KUBECONFIG": str(await sandbox.kubeconfig("taint-preserver", proxy))}

    done = await sandbox.run("taint-preserver", "cleanup", env=env)

    assert done.returncode == 1
    assert "could not clean up" in done.stderr
    assert ((await running.get()).finalizers, (await dying.get()).finalizers) == ((), (FINALIZER,))
    await sandbox.run("taint-preserver", "cleanup", env={**env, "FINALIZER_TIMEOUT": "0"})
    await dying.gone()


async def test_a_bad_setting_is_one_line_and_changes_nothing(sandbox):
    machine = await sandbox.kubelets.add("worker")

    done = await sandbox.run("taint-preserver", env={"PRESERVE_TAINT_PREFIXES": "example.com/*"})

    assert done.returncode == 2
    [line] = (done.stdout + done.stderr).splitlines()
    assert "PRESERVE_TAINT_PREFIXES='example.com/*': use the start of a key" in line
    assert not (await machine.get()).restored


@pytest.mark.parametrize(("given", "effective"), [("", "nodekeeper"), ("123", "123")])
async def test_the_chart_grants_config_maps_only_where_the_records_are(sandbox, given, effective):
    values = {"taint-preserver": {"config": {"configmapNamespace": given}}}
    manifests = await chart.render(sandbox.plane.binaries, values)

    assert chart.env_of(manifests, "taint-preserver")["CONFIGMAP_NAMESPACE"] == effective
    assert [
        role["metadata"].get("namespace")
        for role in manifests
        if role["metadata"]["name"].startswith("nodekeeper-taint-preserver")
        for rule in role.get("rules", ())
        if "configmaps" in rule["resources"] and "resourceNames" not in rule
    ] == [effective]


async def test_the_chart_refuses_a_bad_value(sandbox):
    with pytest.raises(NodekeeperError, match="recordTtl"):
        await chart.render(
            sandbox.plane.binaries, {"taint-preserver": {"config": {"recordTtl": "a month"}}}
        )
