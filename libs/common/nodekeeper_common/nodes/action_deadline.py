"""What other controllers read from node-refresh's progress on a Node."""

from datetime import datetime

import msgspec

from nodekeeper_common.api.objects import Wire
from nodekeeper_common.clock import parse_time
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import Node


class _Progress(Wire):
    node_uid: str = ""
    deadline: str | None = None
    parks: bool = False


def action_deadline(node: Node) -> datetime | None:
    """Until when node-refresh's action may keep this node down. None if there is no action."""
    return parse_time(_progress(node).deadline)


def is_parked(node: Node) -> bool:
    """Whether a NodeMaintenance holds it, or is draining it to do so."""
    return node.cordoned and _progress(node).parks


def _progress(node: Node) -> _Progress:
    if marks.REFRESHING_ANNOTATION not in node.annotations:
        return _Progress()
    try:
        text = node.annotations.get(marks.PROGRESS_ANNOTATION, "{}")
        progress = msgspec.json.decode(text, type=_Progress)
    except msgspec.DecodeError:
        return _Progress()
    # A restored backup can bring another Node's annotations.
    return progress if progress.node_uid in {"", node.uid} else _Progress()
