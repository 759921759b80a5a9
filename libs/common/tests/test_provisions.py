from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekeeper_common.api.objects import Metadata
from nodekeeper_common.nodes.node import Node, NodeCondition
from nodekeeper_common.nodes.provisions import CsiNode, Provisions

NODE = Node(
    name="gpu",
    uid="present",
    created=datetime(2026, 1, 1, tzinfo=UTC),
    allocatable=(("nvidia.com/gpu", "7"), ("a.io/gone", "0"), ("hugepages-2Mi", "1Gi")),
    conditions=(NodeCondition("NetworkUnavailable", "False"),),
)


def provisions(kind, text):
    return Provisions.of(
        Metadata(annotations={f"nodekeeper.io/provides-{kind}": text, "other": "x"}),
        Metadata(annotations={f"nodekeeper.io/provides-{kind}": "outranked!"}),
    )


def csi_node(owner):
    return CsiNode(name="gpu", uid="csi", node_uid=owner, drivers=("ebs.csi.aws.com",))


@pytest.mark.parametrize(
    ("kind", "text", "missing"),
    [
        ("csi-driver", "ebs.csi.aws.com,\n efs.csi.aws.com,", ["the CSI driver efs.csi.aws.com"]),
        ("resource", "nvidia.com/gpu, nvidia.com/gpu = 7, hugepages-2Mi=1024Mi", []),
        ("resource", "nvidia.com/gpu=8", ["the resource nvidia.com/gpu=8 (it has 7)"]),
        ("resource", "a.io/gone", ["the resource a.io/gone (it has 0)"]),
        ("resource", "a.io/never", ["the resource a.io/never (it has 0)"]),
        ("resource", "", []),
        ("condition", "NetworkUnavailable=false", []),
        (
            "condition",
            "NetworkUnavailable=True",
            ["the condition NetworkUnavailable=True (it is False)"],
        ),
        ("condition", "a.io/Sick=False", ["the condition a.io/Sick=False (it is absent)"]),
    ],
)
def test_what_is_missing_is_named(kind, text, missing):
    provides = provisions(kind, text)
    assert ([*provides.missing_on(NODE, csi_node("present"))], provides.problem) == (missing, "")


@pytest.mark.parametrize("found", [None, csi_node("earlier")])
def test_the_drivers_of_an_earlier_node_do_not_count(found):
    assert [*provisions("csi-driver", "ebs.csi.aws.com").missing_on(NODE, found)]


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("csi-driver", "a.io b.io", "'a.io b.io' is not a driver's name"),
        ("resource", "nvidia.com/gpu=eight", "'nvidia.com/gpu=eight' is not a resource"),
        ("resource", "nvidia.com/gpu>=8", "is not a resource"),
        ("resource", "nvidia.com/gpu=", "is not a resource"),
        ("resource", "nvidia.com/gpu=-1", "is not a resource"),
        ("resource", ",".join(f"a{n}" for n in range(51)), "at most 50"),
        ("resources", "nvidia.com/gpu", "use nodekeeper.io/provides-csi-driver, "),
        ("condition", "NetworkUnavailable", "is not a condition and its status"),
        ("condition", "NetworkUnavailable=no", "is not a condition and its status"),
    ],
)
def test_an_unreadable_annotation_says_which_and_why(kind, text, words):
    problem = provisions(kind, text).problem
    assert problem.startswith(f"nodekeeper.io/provides-{kind}: ")
    assert words in problem


@given(st.sampled_from(["csi-driver", "resource", "condition"]), st.text() | st.text("a1e=,./Ti"))
def test_any_text_gives_a_short_printable_answer(kind, text):
    provides = provisions(kind, text)
    for line in (provides.problem, *provides.missing_on(NODE, None)):
        assert line.isprintable()
        assert len(line) < 1000
