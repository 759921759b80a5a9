import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekeeper_common.nodes.taints import Taint
from taint_preserver.resources.record import Contents, as_manifest, as_patch
from taint_preserver_builders import GPU, NODE_NAME, NOW, TAINTS, config_map, decoded, record

WORKER_1 = "node-taints-13029f9e83d15b3d437c2a7568fc1ca7990ecf3ff79bef6da08f13ff5ae12af8"
# What release 0.1 stores. Every later release must read it.
STORED = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {
        "name": WORKER_1,
        "annotations": {
            "nodetaintpreserver.example.com/node-name": "worker-1",
            "nodekeeper.io/node-uid": "7d3c",
            "nodekeeper.io/node-version": "4711",
            "nodekeeper.io/node-gone-since": "2026-03-01T12:00:00Z",
        },
    },
    "data": {
        "preserved_taints_json": '[{"key":"gpu","value":"a100","effect":"NoSchedule"},'
        '{"key":"team","value":"","effect":"NoExecute"}]',
        "preserved_labels_json": '{"example.com/rack":"12"}',
        "identity_labels_json": '{"pool":"gpu","zone":null}',
    },
}
CONTENTS = Contents(
    node_uid="7d3c",
    taints=(Taint.parse(GPU), Taint.parse("team:NoExecute")),
    labels={"example.com/rack": "12"},
    identity={"pool": "gpu", "zone": None},
)


def test_the_stored_format_is_pinned():
    patch = as_patch("worker-1", CONTENTS, node_version="4711", gone_since=NOW)
    assert as_manifest("worker-1", patch) == STORED
    read = decoded(STORED)
    assert (read.node, read.contents) == ("worker-1", CONTENTS)
    assert (read.node_version, read.gone_since) == (4711, NOW)


@pytest.mark.parametrize(
    ("text", "taints"),
    [
        (None, []),
        ("[]", []),
        (" \n", []),
        ('[{"effect":"NoSchedule","key":"gpu","value":"a100"}]', [GPU]),
        ('[{"effect":"NoExecute","key":"a","timeAdded":"2024-05-01T10:00:00Z"}]', ["a:NoExecute"]),
        ('\ufeff[\r\n\t{"key": "a", "value": null, "effect": "NoExecute"}\r\n]', ["a:NoExecute"]),
        ('[{"key":"a","effect":"NoExecute"},{"key":"a","effect":"NoExecute"}]', ["a:NoExecute"]),
    ],
)
def test_the_originals_records_and_those_edited_by_hand_are_read(text, taints):
    manifest = {"metadata": {"name": WORKER_1, "annotations": {NODE_NAME: "worker-1"}}}
    read = decoded(manifest if text is None else {**manifest, "data": {TAINTS: text}})
    assert (read.node, read.gone_since) == ("worker-1", None)
    assert read.contents == Contents(taints=tuple(map(Taint.parse, taints)))


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ({TAINTS: '[\n{"key": "a",]'}, "not valid JSON at its line 2"),
        ({TAINTS: "[" * 5000}, "nested too deeply"),
        ({TAINTS: '{"key": "a"}'}, "use a list"),
        ({TAINTS: '["a:NoSchedule"]'}, "taint 1: use an object"),
        ({TAINTS: '[{"key": "a"}]'}, "'' is not a valid effect"),
        ({TAINTS: '[{"key": "a", "effect": "noschedule"}]'}, "'noschedule' is not a valid effect"),
        ({TAINTS: '[{"key": "a b", "effect": "NoExecute"}]'}, "not a valid key"),
        ({TAINTS: '[{"key": "a", "value": "x y", "effect": "NoExecute"}]'}, "not a valid value"),
        ({TAINTS: '[{"key": "a", "value": true, "effect": "NoExecute"}]'}, "in double quotes"),
        ({TAINTS: '[{"key": "a", "vaule": "x", "effect": "NoExecute"}]'}, "'vaule' is not one of"),
        (config_map("worker", "a=1:NoExecute", "a=2:NoExecute")["data"], "can't have both"),
        ({"preserved_taint_json": "[]"}, "but no preserved_taints_json"),
        ({"preserved_labels_json": "[]"}, "preserved_labels_json: use an object"),
        ({"identity_labels_json": '{"a": 1}'}, "identity_labels_json: put what follows 'a'"),
    ],
)
def test_a_record_that_makes_no_sense_says_why(data, problem):
    read = record(**data)
    assert (read.node, read.contents) == ("worker", None)
    assert problem in read.problem


def test_a_record_in_binary_data_or_under_another_nodes_name_is_unreadable():
    assert "binaryData" in decoded(config_map("a") | {"binaryData": {TAINTS: "//4="}}).problem
    copied = config_map("worker-1", GPU)
    copied["metadata"]["name"] = config_map("worker-2")["metadata"]["name"]
    assert decoded(copied).node is None
    assert WORKER_1 in decoded(copied).problem


def test_other_config_maps_are_not_kept_and_a_pools_records_share_their_taints():
    assert decoded({"metadata": {"name": "node-taints-x"}, "data": {TAINTS: "[]"}}) is None
    one, other = (decoded(config_map(name, GPU)) for name in "ab")
    assert one.contents.taints is other.contents.taints


WORDS = st.sampled_from(["key", "value", "effect", "NoSchedule", "\ud800", ""])
ANYTHING = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda some: st.lists(some) | st.dictionaries(WORDS, some),
    max_leaves=6,
)


@given(
    st.sampled_from([TAINTS, "preserved_labels_json", "identity_labels_json"]),
    ANYTHING.map(json.dumps) | st.text(),
)
def test_any_entry_is_read_or_has_a_problem_that_can_be_sent(key, text):
    read = record(**{key: text})
    assert (read.contents is None) == bool(read.problem.encode())
