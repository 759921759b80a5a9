import codecs
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nodekeeper_cli import files, yaml_loader
from nodekeeper_cli.manifests import read_manifests
from nodekeeper_common.errors import NodekeeperError

A = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "é{//\n"}}
B = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}
LIST = {"apiVersion": "v1", "kind": "List", "items": [A, B]}
DOCUMENTS = """\
# Two of them.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: 'a'}
data:
  k: |
    é{//
---
---
apiVersion: "v1"
kind: ConfigMap  # The second.
metadata:
    name: b
"""
SHAPES = {
    "documents": (DOCUMENTS, [3, 11]),
    "a YAML List": (yaml.safe_dump(LIST, sort_keys=False, default_flow_style=None), [4, 8]),
    "a JSON List with tabs": (json.dumps(LIST, indent="\t"), [5, 15]),
    "a JSON array": (json.dumps([A, B]), [1, 1]),
    "JSON values in a row": (f"\n{json.dumps(A)}\n\n{json.dumps(B)}\n", [2, 4]),
    "JSON documents with a comment": (f"{json.dumps(A)} # a\n---\n{json.dumps(B)}", [1, 3]),
}
SAVED = {
    "plain": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "a BOM": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


def bodies(data):
    return [manifest.body for manifest in read_manifests(data, "in.yaml")]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_and_encoding_gives_the_same_objects_with_their_lines(shape, saved):
    text, lines = SHAPES[shape]
    manifests = read_manifests(SAVED[saved](text), "in.yaml")
    assert [manifest.body for manifest in manifests] == [A, B]
    assert [manifest.line for manifest in manifests] == lines


@pytest.mark.parametrize("data", [b"", b"# Nothing.\n---\n", b"kind: List\nitems: []", b"[]"])
def test_a_file_may_hold_nothing(data):
    assert bodies(data) == []


@pytest.mark.parametrize(
    ("text", "lines"), [(DOCUMENTS, (7, 6)), (json.dumps(A, indent=1), (8, 7))]
)
def test_a_key_has_its_own_line_and_a_missing_one_its_parents(text, lines):
    manifest = read_manifests(text.encode(), "in.yaml")[0]
    assert (manifest.line_of("data", "k"), manifest.line_of("data", "other")) == lines


def test_the_items_of_a_typed_list_get_their_kind():
    served = {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "b"}}]}
    assert bodies(json.dumps(served).encode()) == [B]


def test_scalars_are_read_as_kubectl_reads_them():
    data = b"kind: A\nat: 22:00\nday: 2026-01-02\nsign: =\n80: 3\nflag: yes\nnone:\nshare: 0.5"
    texts = {"kind": "A", "at": "22:00", "day": "2026-01-02", "sign": "="}
    assert bodies(data) == [{**texts, "80": 3, "flag": True, "none": None, "share": 0.5}]
    [body] = bodies(b"kind: A\nall: [y, N, 'y', 1e3, 09, 010, 900.0, 1.2.3]")
    assert json.dumps(body["all"]) == '[true, false, "y", 1000, 9, 8, 900, "1.2.3"]'


def test_json_may_escape_any_character():
    body = {"kind": "A", "note": "é \N{ROCKET} \\ud83d\\ude80"}
    assert bodies(json.dumps(body).encode()) == [body]


def test_anchors_and_merges_give_plain_data():
    [body] = bodies(b"kind: A\none: &one {a: 1, b: 2}\ntwo: {b: 3, <<: *one}")
    assert yaml.safe_load(yaml.safe_dump(body))["two"] == {"a": 1, "b": 3}
    [body] = bodies(b"kind: A\none: [[&one {<<: {a: 1}, a: 2}]]\ntwo: {<<: *one}")
    assert body["one"] == [[body["two"]]] == [[{"a": 2}]]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (
            b"kind: A\nspec:\n\tsize: 1",
            "line 3: not valid YAML or JSON: found character that cannot start",
        ),
        (b"kind: A\r\nname: 'open\r\nsize: 1\r\n", "line 2: not valid YAML"),
        (b"kind: A\nspec:\n  a: 1\n b: 2", "line 4: not valid YAML"),
        (b"kind: A\nname: a\nkind: A\nname: b", "line 3: 'kind' appears twice"),
        (b'{\n"kind": "A",\n"a": 1\n"b": 2}', "line 4: not valid YAML or JSON"),
        (b'[\n{"kind": "A", "kind": "B"}]', "line 2: 'kind' appears twice"),
        (b"kind: A\n---\nname: b", "line 3: this object has no kind"),
        (b"kind: A\n---\njust words", "line 3: expected a Kubernetes object"),
        (b"kind: List\nitem: []", "line 1: a List needs a list called items"),
        (b"kind: A\nname: caf\xe9", "line 2: "),
        (b'\n{"kind": "caf\xe9"}', "line 2: "),
        (b"kind: A\nname: {{ .Values.name }}", "line 2: a key must be text"),
        (b"kind: A\nsize: !!int many", "line 2: 'many' is not a valid int"),
        (b"kind: A\n<<: 1", "line 2: not valid YAML or JSON: expected a mapping"),
        (b"kind: A\n\x1b[0m", "line 2: control characters are not allowed; save the file as"),
    ],
)
def test_a_mistake_is_named_with_its_line(data, complaint):
    with pytest.raises(NodekeeperError) as caught:
        bodies(data)
    assert str(caught.value).startswith(f"in.yaml, {complaint}")


BOMB = "kind: A\na0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)
LADDER = "kind: A\na0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("&loop {kind: A, again: *loop}", "contains itself"),
        (BOMB, "aliases repeat more than 4 MiB"),
        (f"kind: A\na: &a {'x' * 2**20}\nb: [*a, *a, *a, *a]", "aliases repeat"),
        ("[\n" * 10**6, "nested more than 100 levels"),
        (LADDER, "nested more than 100 levels"),
        ("/* " * 350_000, "expected a Kubernetes object"),
    ],
    ids=["loop", "bomb", "long alias", "deep", "deep by aliases", "comments"],
)
def test_a_file_past_a_limit_is_refused_with_the_limit(text, complaint):
    with pytest.raises(NodekeeperError, match=complaint):
        bodies(text.encode())


def test_the_limits_are_checked_before_anything_is_built(monkeypatch):
    monkeypatch.setattr(yaml_loader, "MAX_VALUES", 10)
    with pytest.raises(NodekeeperError, match="line 3: it has more than 10 keys and values"):
        bodies(b"no: kind\n---\n[1, 2, 3, 4, 5, 6, 7, 8, 9]")


def test_a_file_with_too_many_values_or_bytes_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(yaml_loader, "MAX_VALUES", 10)
    with pytest.raises(NodekeeperError, match="more than 10 keys and values"):
        bodies(json.dumps(LIST).encode())
    with (huge := tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(NodekeeperError, match="larger than 64 MiB"):
        files.read(str(huge))


@given(
    st.sampled_from(sorted(SHAPES)), st.integers(0, 200), st.integers(0, 9), st.binary(max_size=3)
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(shape, at, cut, noise):
    data = SHAPES[shape][0].encode()
    try:
        outcome = all(body["kind"] for body in bodies(data[:at] + noise + data[at + cut :]))
    except NodekeeperError as refusal:
        outcome = str(refusal).startswith("in.yaml, line ")
    assert outcome
