"""Applies and deletes the objects that Helm can't manage. The chart's hook Jobs run this."""

import argparse
import asyncio
import json
import sys
from contextlib import suppress
from typing import NamedTuple

from nodekeeper_common import log
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client, Patch, connect
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import InvalidError, NodekeeperError, NotFoundError

_KINDS = {
    each.kind.lower(): each
    for each in (
        resources.CONFIG_MAPS,
        resources.DAEMON_SETS,
        resources.LEASES,
        resources.NODE_REFRESHES,
        resources.SECRETS,
        resources.SERVICE_ACCOUNTS,
    )
}


class Reference(NamedTuple):
    kind: str
    namespace: str | None
    name: str


def _reference(text: str) -> Reference:
    kind, *names = text.split("/")
    if kind not in _KINDS or len(names) != 1 + _KINDS[kind].namespaced or not all(names):
        raise argparse.ArgumentTypeError("use KIND/NAMESPACE/NAME, such as lease/nodekeeper/a")
    return Reference(kind, names[0] if len(names) > 1 else None, names[-1])


def add_delete_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--delete",
        metavar="KIND/NAMESPACE/NAME",
        type=_reference,
        action="append",
        default=[],
        help="then delete this object, such as the service's Lease; may be repeated",
    )


async def delete(client: Client, it: Reference) -> None:
    with suppress(NotFoundError):
        await client.delete(_KINDS[it.kind], it.name, namespace=it.namespace)


async def _apply(client: Client, manifest: Json) -> None:
    metadata = manifest["metadata"]
    namespace = metadata.get("namespace")
    # A template can't know the UID of an owner that the same install creates.
    for owner in metadata.get("ownerReferences", ()):
        found = await client.get(_KINDS[owner["kind"].lower()], owner["name"], namespace=namespace)
        owner["uid"] = found["metadata"]["uid"]
    resource = _KINDS[manifest["kind"].lower()]
    await client.patch(resource, metadata["name"], manifest, namespace=namespace, how=Patch.APPLY)
    log.info("applied", kind=resource.kind, name=metadata["name"])


async def _run(flags: argparse.Namespace) -> None:
    async with connect("nodekeeper-chart", None) as client:
        for manifest in flags.apply:
            await _apply(client, manifest)
        for each in flags.delete:
            await delete(client, each)
            log.info("deleted", kind=each.kind, name=each.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apply", metavar="JSON", type=json.loads, action="append", default=[])
    add_delete_flag(parser)
    flags = parser.parse_args()
    log.configure("info", "json")
    try:
        asyncio.run(_run(flags))
    except NodekeeperError as cause:
        log.error("failed", error=str(cause))
        # The Job is not tried again after status 2.
        sys.exit(2 if isinstance(cause, InvalidError) else 1)


if __name__ == "__main__":
    main()
