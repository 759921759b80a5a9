import codecs
import json
from datetime import timedelta

from node_refresh_builders import add_nodes, run_on
from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.waiting import eventually
from taint_preserver_builders import config_map, name_of, store

MANIFEST = """\
# Weekends only
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata: {name: workers}
spec:
  targetNodeLabels:
    pool: "a"
  window: {days: [Sat], start: "22:00", end: "04:00"}
"""


async def test_a_plan_names_nodes_pods_and_blockers_and_changes_nothing(
    sandbox, nodekeeper, tmp_path
):
    await add_nodes(sandbox, "first", "second")
    await sandbox.apply(objects.deployment("web", nodeName="first"))
    await sandbox.apply(objects.bare_pod("lonely", nodeName="second"))
    await eventually(lambda: sum(pod.ready for pod in sandbox.kubelets.pods) == 2)
    proxy = await sandbox.proxy()
    path = sandbox.plane.write_kubeconfig(tmp_path / "config", sandbox.plane.admin_token, proxy.url)
    nodekeeper.env["KUBECONFIG"] = str(path)

    (clean,) = (await nodekeeper.json("plan", "-f", "-", stdin=MANIFEST))["plans"]
    first, second = clean["nodes"]
    assert first["pods"][0]["pod"].startswith("default/web-")
    assert "default/lonely" in second["blockers"][0]

    saved = tmp_path / "windows.yaml"
    saved.write_bytes(codecs.BOM_UTF8 + MANIFEST.replace('"', "'").replace("\n", "\r\n").encode())
    assert (await nodekeeper.json("plan", "-f", saved))["plans"][0]["nodes"] == clean["nodes"]
    await sandbox.kubectl("apply", "-f-", stdin=MANIFEST)
    assert "2. second: blocked" in (await nodekeeper("plan", "workers")).stdout
    assert not [each for each in proxy.writes() if "accessreviews" not in each.path]


async def test_a_plan_tells_of_scratch_space_returning_pods_freezes_and_hours(sandbox, nodekeeper):
    a, b = await add_nodes(sandbox, "a", "b")
    scratch = objects.deployment("scratch", volumes=[{"name": "tmp", "emptyDir": {}}])
    tolerant = objects.deployment("tolerant", tolerations=[{"operator": "Exists"}])
    await run_on(sandbox, a, scratch)
    tolerant["spec"]["template"]["spec"]["nodeName"] = "a"
    await run_on(sandbox, a, tolerant)
    shop = objects.deployment("shop")
    hours = {"nodekeeper.io/do-not-disrupt": "Mon-Sun 08:00-18:00 Europe/Berlin"}
    shop["spec"]["template"]["metadata"]["annotations"] = hours
    await run_on(sandbox, b, shop)

    async def planned(**window):
        manifest = json.dumps(objects.node_refresh("workers", {"pool": "a"}, window=window))
        (plan,) = (await nodekeeper.json("plan", "-f", "-", stdin=manifest))["plans"]
        text = (await nodekeeper("plan", "-f", "-", stdin=manifest)).stdout
        return plan, {node["name"]: node for node in plan["nodes"]}, text

    today = utc_now().date()
    freeze = f"{today - timedelta(days=1)}/{today + timedelta(days=9)}"
    plan, nodes, text = await planned(**{"except": [freeze]})
    assert plan["starts"] == f"{today + timedelta(days=10)}T00:00:00Z"
    assert plan["starts"] in text
    for field, app in (("lostEmptyDirs", "scratch"), ("returning", "tolerant")):
        (pod,) = sandbox.kubelets.find(app=app)
        assert [each["pod"] for each in nodes["a"][field]] == [pod.key]
        assert nodes["a"][field][0]["reason"] in text
    assert "NoCommonHours" not in str(plan)

    plan, nodes, text = await planned(start="10:00", end="12:00", timeZone="Europe/Berlin")
    (no_gap,) = [it for it in nodes["b"]["holds"] if it["reason"] == "NoCommonHours"]
    assert (nodes["a"]["state"], nodes["b"]["state"]) == ("ready", "blocked")
    assert no_gap["wayOut"] in text


async def test_a_bad_manifest_names_its_line(nodekeeper):
    for bad, cause in [
        (MANIFEST.replace('    pool: "a"', '\tpool: "a"'), "line 7"),
        (MANIFEST.replace("[Sat]", "[Caturday]"), "line 8"),
        (MANIFEST.replace("window", "widow"), "line 8"),
        (MANIFEST.replace("NodeRefresh", "noderefresh"), "line 3: its kind is 'noderefresh'"),
        (MANIFEST.replace('"22:00"', "900"), "line 8: NodeRefresh workers: the spec is not valid"),
        (MANIFEST + "  drain:\n    surge: true\n    timeoutSeconds: 0\n", "line 11"),
        (MANIFEST + "  maxUnavailable: half\n", "line 9"),
        ("", "holds no NodeRefresh"),
    ]:
        assert cause in (await nodekeeper("plan", "-f", "-", stdin=bad, status=1)).stderr


async def test_export_wipe_import_and_a_return_bring_the_taints_back(sandbox, nodekeeper, tmp_path):
    await sandbox.start("taint-preserver")
    await sandbox.declare("taint-preserver")
    machine = await sandbox.kubelets.add("gpu-1")
    await machine.until(lambda node: node.restored)
    await machine.taint("gpu=a100:NoSchedule")
    await machine.delete()
    assert "gpu=a100:NoSchedule" in (await nodekeeper("records", "list")).stdout

    backup = (await nodekeeper("records", "export")).stdout
    await sandbox.client.request("DELETE", resources.CONFIG_MAPS.path(chart.NAMESPACE))
    broken = backup.replace("NoSchedule", "NoShedule")
    assert "line " in (await nodekeeper("records", "import", "-", stdin=broken, status=1)).stderr
    assert (await nodekeeper.json("records", "list"))["records"] == []

    saved = tmp_path / "backup.yaml"
    saved.write_bytes(codecs.BOM_UTF8 + f"# Friday\n{backup}".replace("\n", "\r\n").encode())
    older = backup.replace("a100", "t4")
    assert (await nodekeeper.json("records", "import", "-", stdin=older))["created"] == ["gpu-1"]
    assert "--force" in (await nodekeeper("records", "import", saved, status=1)).stderr
    assert "1 replaced" in (await nodekeeper("records", "import", saved, "--force")).stdout

    await machine.register()
    await machine.until(lambda node: "gpu=a100:NoSchedule" in map(str, node.taints))


async def test_a_bad_setting_does_not_move_the_records_namespace(sandbox, nodekeeper):
    await sandbox.declare("taint-preserver")
    change = ("set", "env", "-n", chart.NAMESPACE, "deployment/taint-preserver", "RECORD_TTL=soon")
    assert (await sandbox.kubectl(*change)).returncode == 0
    said = (await nodekeeper("records", "export")).stderr
    assert "RECORD_TTL" in said
    assert f"exported 0 records from {chart.NAMESPACE}" in said


async def test_a_backup_is_never_empty_while_the_records_lie_elsewhere(sandbox, nodekeeper):
    async def refused(*flags, status=1):
        done = await nodekeeper("records", "export", *flags, status=status)
        assert not done.stdout
        return done.stderr

    assert "none were found elsewhere" in await refused()
    await store(sandbox, config_map("gpu-1", "gpu=a100:NoSchedule"), "kube-system")
    assert "a100" in (await nodekeeper("records", "export")).stdout
    assert "there are some in kube-system" in await refused("-n", chart.NAMESPACE)

    await store(sandbox, config_map("gpu-2", "gpu=t4:NoSchedule"), "default")
    assert "records in default, kube-system: choose" in await refused(status=2)
    config = json.loads(sandbox.plane.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = "kube-system"
    (path := sandbox.plane.folder / "namespaced.kubeconfig").write_text(json.dumps(config))
    assert "a100" in (await nodekeeper("records", "export", "--kubeconfig", path)).stdout

    await sandbox.declare("taint-preserver")
    assert "there are some in default, kube-system" in await refused()
    await sandbox.client.delete(resources.CONFIG_MAPS, name_of("gpu-1"), namespace="kube-system")
