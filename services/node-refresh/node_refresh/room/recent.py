"""Verdicts on room, on their way from a node's checks to its drain."""

from datetime import datetime, timedelta

from node_refresh.room.scout import Room
from nodekeeper_common.nodes.node import Node

_FRESH = timedelta(seconds=5)


class RecentRooms:
    """A drain that follows at once orders its pods by one of these, and spares the same reads."""

    def __init__(self) -> None:
        self._rooms: dict[str, tuple[Room | None, datetime]] = {}

    def keep(self, node: Node, room: Room | None, now: datetime) -> None:
        self._rooms = {uid: it for uid, it in self._rooms.items() if abs(now - it[1]) < _FRESH}
        self._rooms[node.uid] = room, now

    def take(self, node: Node, now: datetime) -> Room | None:
        room, at = self._rooms.pop(node.uid, (None, now))
        return room if abs(now - at) < _FRESH else None
