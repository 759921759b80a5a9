import codecs
import json

import pytest
import yaml

from nodekeeper_cli.backup_file import parse_backup
from nodekeeper_common.api.client import connect
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.proxy import Fail
from taint_preserver.backup import export_records, import_records, list_records
from taint_preserver.resources.record import Contents
from taint_preserver_builders import (
    GPU,
    NAMESPACE,
    NODE_NAME,
    NOW,
    RESTORED,
    ago,
    config_map,
    custom,
    discard,
    joined,
    name_of,
    returned,
    settings,
    start,
    store,
    stored,
)

HERE = settings(CONFIGMAP_NAMESPACE=NAMESPACE, PRESERVE_LABEL_PREFIXES="rack")
CLEAN = f"""\
apiVersion: v1
kind: ConfigMap
metadata:
  name: {name_of("a")}
  annotations:
    {NODE_NAME}: a
data:
  preserved_taints_json: '[{{"key": "gpu", "value": "a100", "effect": "NoSchedule"}}]'
"""


def backup_of(*manifests):
    return parse_backup(yaml.safe_dump_all(manifests).encode(), "backup.yaml")


async def test_an_export_a_wipe_and_an_import_bring_the_taints_back(sandbox):
    replica = await start(sandbox, PRESERVE_LABEL_PREFIXES="rack")
    await (await joined(sandbox, "worker", GPU, labels={"rack": "12"})).delete()
    await store(sandbox, config_map("123", "a:NoExecute", gone=ago(days=29)))
    export = await export_records(sandbox.client, HERE)
    for name in ("worker", "123"):
        await discard(sandbox, name)
    by_powershell = codecs.BOM_UTF16_LE + export.text.replace("\n", "\r\n").encode("utf-16-le")

    imported = await import_records(
        sandbox.client, HERE, parse_backup(by_powershell, "backup.yaml")
    )

    assert (export.count, imported.created) == (2, ("123", "worker"))
    assert "gone-since" not in export.text
    node = await returned(sandbox, "worker")
    assert (custom(node), node.labels["rack"]) == ({GPU}, "12")
    assert not replica.logs("deleted a record")


async def test_listing_and_exporting_cover_unreadable_records_too(sandbox):
    await store(sandbox, config_map("good", GPU, gone=NOW))
    await store(sandbox, config_map("bad", text='[{"key": "é\u2028\n'))
    await store(sandbox, objects.manifest("v1", "ConfigMap", "other"))

    bad, good = await list_records(sandbox.client, HERE)
    export = await export_records(sandbox.client, HERE)

    assert (good.node, good.taints, (good.expires - NOW).days) == ("good", (GPU,), 30)
    assert (bad.node, bad.name, bad.expires) == ("bad", name_of("bad"), None)
    assert export.left_out == {bad.name: bad.problem}
    assert export.text.isascii()
    assert r"[{\"key\": " in export.text.partition("apiVersion")[0]
    as_json = await export_records(sandbox.client, HERE, as_json=True)
    assert json.loads(as_json.text) == yaml.safe_load(export.text)
    assert list(parse_backup(export.text.encode(), "-").records) == ["good"]
    applied = await sandbox.kubectl("apply", "-n=default", "-f=-", stdin=export.text)
    assert applied.returncode == 0, applied.stderr
    [copy] = await list_records(sandbox.client, settings())
    assert (copy.node, copy.taints) == ("good", (GPU,))
    with pytest.raises(NodekeeperError, match="no kind"):
        parse_backup(export.text.partition("  data:")[0].encode(), "cut short")


async def test_an_import_overwrites_only_with_force(sandbox):
    await sandbox.kubelets.add("differs", annotations={RESTORED: "1"})
    await store(sandbox, config_map("differs", "a:NoExecute", uid="x", gone=NOW))
    await store(sandbox, config_map("unreadable", text="["))
    same = await store(sandbox, config_map("same", GPU))
    backup = backup_of(
        *(config_map(name, GPU) for name in ("new", "same", "differs", "unreadable"))
    )

    with pytest.raises(NodekeeperError, match="differs, unreadable; use --force"):
        await import_records(sandbox.client, HERE, backup)
    assert await stored(sandbox, "new") is None

    done = await import_records(sandbox.client, HERE, backup, force=True)

    assert (done.created, done.replaced) == (("new",), ("differs", "unreadable"))
    assert (done.unchanged, done.overruled) == (("same",), ("differs",))
    listed = await list_records(sandbox.client, HERE)
    assert [(each.taints, each.gone_since) for each in listed] == [((GPU,), None)] * 4
    assert await stored(sandbox, "same") == same


async def test_an_import_that_fails_says_how_far_it_got_and_can_be_repeated(sandbox):
    backup = backup_of(config_map("a", GPU), config_map("b", GPU))
    with pytest.raises(NodekeeperError, match=r"namespace absent does not exist.*0 of 2"):
        await import_records(sandbox.client, settings(CONFIGMAP_NAMESPACE="absent"), backup)

    proxy = await sandbox.proxy()
    proxy.inject(Fail(), method="POST", times=1)
    async with connect("test", str(await sandbox.kubeconfig("taint-preserver", proxy))) as client:
        with pytest.raises(NodekeeperError, match=r"injected 500 \(1 of 2 were written"):
            await import_records(client, HERE, backup)
        again = await import_records(client, HERE, backup)
    assert (len(again.created), len(again.unchanged)) == (1, 1)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff# Saved on Friday.\r\n---\r\n" + CLEAN.replace("\n", "  \r\n"),
        CLEAN.replace("'[", "|\n    [\n    ").replace("]'", "\n    ]"),
        CLEAN.replace("metadata:", "metadata:\n  namespace: x\n  uid: 1\n  labels:"),
        CLEAN + "---\n" + CLEAN,
        yaml.safe_dump(yaml.safe_load(CLEAN), default_style='"'),
        json.dumps({"kind": "List", "items": [yaml.safe_load(CLEAN)]}, indent="\t"),
    ],
)
def test_an_ordinary_file_gives_the_clean_files_records(text):
    expected = {"a": Contents(taints=(Taint.parse(GPU),))}
    assert parse_backup(text.encode(), "backup.yaml").records == expected


def test_other_config_maps_in_a_dump_are_skipped_by_name():
    backup = backup_of(objects.manifest("v1", "ConfigMap", "kube-root-ca.crt"), config_map("a"))
    assert (list(backup.records), backup.skipped) == (["a"], ("kube-root-ca.crt",))


@pytest.mark.parametrize(
    ("old", "new", "line", "complaint"),
    [
        ("NoSchedule", "NoSchedul", 8, "'NoSchedul' is not a valid effect"),
        ("}]'", "}'", 8, "not valid JSON"),
        ("'", "", 8, "put it in quotes"),
        ("]'", "]", 8, "not valid YAML"),
        ("preserved_taints_json", "taints", 7, "but no preserved_taints_json"),
        ("\ndata:", "\ndate:", 7, "`date`"),
        ("\ndata:\n", "\ndata:\nx", 8, "unknown field"),
        ("\ndata:\n", "\n  data:\n  ", 7, "`data` in metadata"),
        ("ConfigMap", "Secret", 2, "its kind is 'Secret'"),
        (": a\n", ": b\n", 4, f"must be called {name_of('b')}"),
        (": a\n", ": 7\n", 3, "Expected `str`, got `int`"),
        (NODE_NAME, "node", 5, "names no node"),
        ("  name:", "  nome:", 4, "`nome` in metadata"),
        ("a100", "h100", 1, "line 1 has a different record for a"),
    ],
)
def test_a_bad_file_names_its_line(old, new, line, complaint):
    with pytest.raises(NodekeeperError) as caught:
        parse_backup(f"{CLEAN}---\n{CLEAN.replace(old, new)}".encode(), "backup.yaml")
    assert str(caught.value).startswith(f"backup.yaml, line {9 + line}: ")
    assert complaint in str(caught.value)


def test_a_file_without_records_is_refused():
    with pytest.raises(NodekeeperError, match="holds no records"):
        parse_backup(b"", "backup.yaml")
