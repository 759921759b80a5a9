"""What node-refresh stores on a Node: the mark that makes a cordon ours, and when actions ran."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

import msgspec

from node_refresh.api import exclusions
from node_refresh.api.spec import ActionRules
from nodekeeper_common.api.objects import Wire
from nodekeeper_common.clock import format_micro_time, format_time, parse_time
from nodekeeper_common.nodes.marks import (
    PROGRESS_ANNOTATION,
    REFRESHING_ANNOTATION,
    RELEASED_ANNOTATION,
)
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange

LAST_REFRESHED_ANNOTATION = "nodekeeper.io/last-refreshed"
ACTION_TIMES_ANNOTATION = "nodekeeper.io/refresh-times"
"""When each action last succeeded. The empty key has an earlier `last-refreshed` of any action."""
FAILURES_ANNOTATION = "nodekeeper.io/refresh-failures"
"""When each action failed that has not succeeded since. It outlasts the NodeMaintenance."""
DRAINING_LABEL = "nodekeeper.io/draining"
"""Our own pods tolerate a cordon, and the chart makes them prefer nodes without this label."""

_TRACES = (REFRESHING_ANNOTATION, PROGRESS_ANNOTATION, exclusions.DISPLACED_ANNOTATION)


class Mark(Wire, omit_defaults=True):
    maintenance: str
    """The name of the NodeMaintenance that has cordoned the node."""
    node_uid: str
    was_cordoned: bool = False
    """Whether someone else had cordoned the node before, so that it stays cordoned afterwards."""
    since: datetime | None = None
    deadline: datetime | None = None
    """These two and the timeout are set once an action begins. oos-operator reads them."""
    timeout_seconds: int = 0


_decode_mark = msgspec.json.Decoder(Mark).decode
_decode_times = msgspec.json.Decoder(dict[str, str]).decode


def mark_of(node: Node) -> Mark | None:
    """None also for a mark that is damaged, set by hand, or copied from another Node."""
    if REFRESHING_ANNOTATION in node.annotations:
        with suppress(msgspec.DecodeError):
            mark = _decode_mark(node.annotations.get(PROGRESS_ANNOTATION, ""))
            return mark if mark.node_uid == node.uid else None
    return None


def has_traces(node: Node) -> bool:
    """Whether the node has any part of a mark."""
    return DRAINING_LABEL in node.labels or any(key in node.annotations for key in _TRACES)


def cordon(node: Node, mark: Mark, by: str, *, autoscalers: bool, balancers: bool) -> NodeChange:
    """Cordon and mark the node in one write. `by` tells people whose cordon it is."""
    annotations = {REFRESHING_ANNOTATION: by, PROGRESS_ANNOTATION: _encode(mark)}
    added = exclusions.add(node, autoscalers=autoscalers, load_balancers=balancers)
    cordoned = None if node.cordoned else True
    change = NodeChange(cordoned=cordoned, labels={DRAINING_LABEL: "true"}, annotations=annotations)
    return exclusions.together(added, change)


def unmark(node: Node, now: datetime, *, uncordon: bool) -> NodeChange:
    """Remove all of the mark. A cordon that was there before ours always stays."""
    mark = mark_of(node)
    lifted = False if uncordon and mark and not mark.was_cordoned else None
    annotations = {REFRESHING_ANNOTATION: None, PROGRESS_ANNOTATION: None}
    change = NodeChange(cordoned=lifted, labels={DRAINING_LABEL: None}, annotations=annotations)
    return exclusions.together(exclusions.remove(node), note_release(now), change)


def note_release(now: datetime) -> NodeChange:
    """oos-operator reads this time, so that it gives a machine that is still booting some grace."""
    return NodeChange(annotations={RELEASED_ANNOTATION: format_micro_time(now)})


def released_at(node: Node) -> datetime | None:
    return parse_time(node.annotations.get(RELEASED_ANNOTATION))


def note_success(node: Node, actions: Iterable[ActionRules | None], now: datetime) -> NodeChange:
    done = dict.fromkeys(map(str, actions), now)
    failures = {
        key: at for key, at in _times_in(node, FAILURES_ANNOTATION).items() if key not in done
    }
    return NodeChange(
        annotations={
            LAST_REFRESHED_ANNOTATION: format_time(now),
            ACTION_TIMES_ANNOTATION: _encode_times(_action_times(node) | done),
            FAILURES_ANNOTATION: _encode_times(failures),
        }
    )


def note_failure(node: Node, action: object, now: datetime) -> NodeChange:
    failures = _times_in(node, FAILURES_ANNOTATION) | {str(action): now}
    return NodeChange(annotations={FAILURES_ANNOTATION: _encode_times(failures)})


def last_failure(node: Node, action: object) -> datetime | None:
    return _times_in(node, FAILURES_ANNOTATION).get(str(action))


def last_refreshed(node: Node) -> datetime:
    """By any action, or else when the node was created."""
    return max(_action_times(node).values(), default=node.created)


def last_success(node: Node, actions: Iterable[object]) -> datetime | None:
    """When one of these actions is known to have last succeeded on this Node."""
    times = _action_times(node)
    return max((times[key] for key in map(str, actions) if key in times), default=None)


def last_renewal(node: Node, actions: Iterable[object]) -> datetime:
    """What the node's age counts from. A different action doesn't make it younger."""
    return last_success(node, (*actions, "")) or node.created


def _action_times(node: Node) -> dict[str, datetime]:
    """A `last-refreshed` that none of the times explains was set by hand, and replaces them all."""
    if not (shown := parse_time(node.annotations.get(LAST_REFRESHED_ANNOTATION))):
        return {}
    times = _times_in(node, ACTION_TIMES_ANNOTATION)
    explained = any(at.replace(microsecond=0) == shown for at in times.values())
    return times if explained else {"": shown}


def _times_in(node: Node, annotation: str) -> dict[str, datetime]:
    with suppress(msgspec.DecodeError):
        stored = _decode_times(node.annotations.get(annotation, "{}"))
        return {key: at for key, text in stored.items() if (at := parse_time(text))}
    return {}


def _encode_times(times: dict[str, datetime]) -> str | None:
    return _encode({key: format_micro_time(at) for key, at in times.items()}) if times else None


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()
