"""What the controller remembers about a Node. It is kept on the Node, so a restart loses none."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated

import msgspec

from nodekeeper_common.nodes.node import Node

ANNOTATION = "nodekeeper.io/startup-gate"

_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class GateMark(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    uid: str
    """The Node's UID. A Node that is re-created from a saved manifest must not inherit the mark."""
    released: bool = False
    """Whether we have ever lifted this Node's taint."""
    boot_id: str = msgspec.field(default="", name="bootID")
    """The latest boot ID that we know of. It is kept only with REARM_ON_REBOOT."""
    closed_at: _Time | None = None
    """When the present wait began, if later than the Node's creation."""
    rebooted_at: _Time | None = None
    """When `boot_id` was first seen, if the node has not opened since."""
    rearmed: bool = False
    """Whether we added the present taint ourselves, after a reboot."""
    csi_boots: dict[_Time, str] = {}
    """For each CSI driver's Ready pod: its `serving_since`, and the boot in which we first saw it.

    A pod that shows the same time in a later boot has a status that is left over. This compares no
    clocks, so it holds on a node whose clock is wrong, and however late we notice the reboot.
    """

    @classmethod
    def of(cls, node: Node) -> "GateMark":
        """A mark that is unreadable, or another Node's, counts as blank."""
        if text := node.annotations.get(ANNOTATION):
            with suppress(msgspec.DecodeError):
                mark = _decode(text)
                times = filter(None, (mark.closed_at, mark.rebooted_at))
                # Adding a wait to a time near the year 9999 would overflow.
                if mark.uid == node.uid and all(1970 <= time.year < 9000 for time in times):
                    return mark
        return cls(uid=node.uid)

    def as_annotation(self) -> dict[str, str | None]:
        blank = self == GateMark(uid=self.uid)
        return {ANNOTATION: None if blank else msgspec.json.encode(self).decode()}


_decode = msgspec.json.Decoder(GateMark).decode
