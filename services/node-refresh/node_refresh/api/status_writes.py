"""Writes the status of our two kinds, and notices a CRD that would lose part of it."""

from typing import TypeVar

import msgspec

from node_refresh.api import maintenance_status, refresh
from node_refresh.api.maintenance import Maintenance
from node_refresh.api.refresh import Refresh
from nodekeeper_common.errors import MissingSubresourceError, NodekeeperError, UndoneError
from nodekeeper_common.runtime.informer import Informer

T = TypeVar("T", Refresh, Maintenance)


class OutdatedCrdError(NodekeeperError):
    def __init__(self, kind: str, field: str) -> None:
        super().__init__(
            f"the installed {kind} CRD lacks {field}, so no node is touched: "
            "install this chart's CRDs (crds.enabled=true)"
        )


async def write_refresh_status(
    cache: Informer[Refresh], stored: Refresh, status: refresh.Status
) -> Refresh:
    """Raises ConflictError unless `stored` is still the latest version."""
    if status == stored.status:
        return stored
    body = msgspec.to_builtins(status)
    return await _write(cache, stored, body, "cycle" if status.cycle else "phase")


async def write_maintenance_status(
    cache: Informer[Maintenance], stored: Maintenance, status: maintenance_status.Status
) -> Maintenance:
    """Raises ConflictError unless `stored` is still the latest version."""
    if status == stored.status:
        return stored
    body = msgspec.to_builtins(status)
    # After a rollback, release 37e7d44 would take a finished record without an ended cycle for a
    # new request, and run its action again.
    ended = status.release_time
    body["cycle"] = ended and msgspec.to_builtins(
        {"id": stored.uid, "began": ended, "ended": ended}
    )
    return await _write(cache, stored, body, "since")


async def _write(cache: Informer[T], stored: T, status: dict[str, object], needed: str) -> T:
    kind = cache.resource.kind
    try:
        written = await cache.patch(stored, {"status": status}, subresource="status")
    except MissingSubresourceError:
        raise OutdatedCrdError(kind, "the status subresource") from None
    except UndoneError:
        written = cache.get(stored.name) or stored
        if getattr(written.status, needed) or not status[needed]:
            raise
    if status[needed] and not getattr(written.status, needed):
        raise OutdatedCrdError(kind, f"status.{needed}")
    return written
