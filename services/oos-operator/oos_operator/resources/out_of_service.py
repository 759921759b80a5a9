"""The out-of-service taint, the annotation that makes it ours, and what else a Node tells us."""

from datetime import datetime
from enum import StrEnum

from msgspec.structs import replace

from nodekeeper_common.clock import format_time, parse_time
from nodekeeper_common.nodes.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.nodes.writes import NodeChange

ANNOTATION = "nodekeeper.io/out-of-service"
BOOT_ANNOTATION = "nodekeeper.io/fenced-boot"
"""The boot ID that the node had last reported when we added or adopted the taint."""
FENCING_ANNOTATION = "nodekeeper.io/fencing-since"
POWERED_ON_ANNOTATION = "nodekeeper.io/fence-powered-on"
EXCLUDE_LABEL = "remediation.medik8s.io/exclude-from-remediation"
CLOUD_SHUTDOWN_TAINT = "node.cloudprovider.kubernetes.io/shutdown"
TAINT = Taint(key=OUT_OF_SERVICE_TAINT, value="shutdown", effect="NoExecute")


class Grounds(StrEnum):
    """Why the taint was added, as stored in the annotation. An unknown value is no proof."""

    UNFENCED = "unfenced"
    FENCED = "fenced"
    CLOUD = "cloud-shutdown"
    ADOPTED = "adopted"


def shutdown_taint(node: Node) -> Taint | None:
    """The taint with the value and effect that we use, no matter who added it."""
    wanted = (TAINT.key, TAINT.value, TAINT.effect)
    return next((t for t in node.taints if (t.key, t.value, t.effect) == wanted), None)


def is_marked(node: Node) -> bool:
    return ANNOTATION in node.annotations


def is_out_of_service(node: Node) -> bool:
    """Whether the node has both the taint and the annotation that marks it as ours."""
    return is_marked(node) and shutdown_taint(node) is not None


def our_taint(node: Node) -> Taint | None:
    """The taint if it is ours or about to be adopted, so that the limits count it at once."""
    return shutdown_taint(node) if is_marked(node) or not node.ready else None


def is_proven_off(node: Node) -> bool:
    return node.annotations.get(ANNOTATION) in {Grounds.FENCED, Grounds.CLOUD}


def is_reported_off(node: Node) -> bool:
    return not node.ready and node.has_taint(CLOUD_SHUTDOWN_TAINT)


def is_being_fenced(node: Node) -> bool:
    """Whether a request to power the machine off may have been sent."""
    return FENCING_ANNOTATION in node.annotations


def tainted_at(node: Node) -> datetime | None:
    return parse_time(taint.time_added) if (taint := shutdown_taint(node)) else None


def powered_on_at(node: Node) -> datetime | None:
    return parse_time(node.annotations.get(POWERED_ON_ANNOTATION))


def is_excluded(node: Node) -> bool:
    return node.labels.get(EXCLUDE_LABEL, "").lower() == "true"


def is_in_old_boot(node: Node) -> bool:
    """Whether no new boot was reported since the taint. Earlier releases stored no boot ID."""
    return BOOT_ANNOTATION in node.annotations and node.boot_id in {
        node.annotations[BOOT_ANNOTATION],
        "",
    }


def tainting(node: Node, grounds: Grounds, now: datetime) -> NodeChange:
    taint = replace(TAINT, time_added=format_time(now))
    return NodeChange(taints=(*node.taints, taint), annotations=marking(node, grounds).annotations)


def untainting(node: Node) -> NodeChange:
    ours = shutdown_taint(node)
    others = tuple(taint for taint in node.taints if taint is not ours)
    return NodeChange(taints=others, annotations=UNMARKING.annotations)


def marking(node: Node, grounds: str) -> NodeChange:
    """Make the taint ours. Any fence is over by then, so its annotation goes in the same write."""
    fence = DROPPING_FENCE.annotations if is_being_fenced(node) else {}
    mark = {ANNOTATION: str(grounds), BOOT_ANNOTATION: node.boot_id}
    return NodeChange(annotations={**mark, **fence})


def restoring_mark(before: Node) -> NodeChange:
    keys = UNMARKING.annotations
    return NodeChange(annotations={key: before.annotations.get(key) for key in keys})


def dating(annotation: str, now: datetime) -> NodeChange:
    return NodeChange(annotations={annotation: format_time(now)})


def taint_command(node: Node) -> str:
    return f"kubectl taint node {node.name} {TAINT}"


def untaint_command(node: Node) -> str:
    return f"kubectl taint node {node.name} {OUT_OF_SERVICE_TAINT}-"


DROPPING_FENCE = NodeChange(annotations={FENCING_ANNOTATION: None})
UNMARKING = NodeChange(annotations={ANNOTATION: None, BOOT_ANNOTATION: None})
