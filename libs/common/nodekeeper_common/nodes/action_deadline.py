"""What other controllers read from node-refresh's progress on a Node."""

import math
from datetime import datetime, timedelta

import msgspec

from nodekeeper_common.api.objects import Wire
from nodekeeper_common.clock import end_of_wait, parse_time
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import Node


class _Progress(Wire):
    node_uid: str = ""
    since: str | None = None
    deadline: str | None = None
    timeout_seconds: int = 0


def action_deadline(node: Node, now: datetime) -> datetime | None:
    """Until when node-refresh's action may keep this node down. None if there is no action.

    Another machine's clock dated it, and node-refresh may not be there to correct that.
    """
    progress = _progress(node)
    since, deadline = parse_time(progress.since), parse_time(progress.deadline)
    if not (since and deadline):
        return deadline
    length = min((deadline - since).total_seconds(), progress.timeout_seconds or math.inf)
    return end_of_wait(since, timedelta(seconds=max(length, 0)), now)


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
