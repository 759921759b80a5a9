"""The evicted pods' volumes have detached. On a node that is down, that takes six minutes."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from node_refresh.checks.holds import NodeHold
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.pods import leaving
from node_refresh.resources.request import Request
from node_refresh.resources.volumes import ATTACHMENTS, CLAIMED_VOLUMES
from nodekeeper_common.concurrency import read_each
from nodekeeper_common.text import listing

# Attachments can't be selected by node, so the more there are, the less often we ask.
_READ_PER_SECOND = 500


@dataclass(frozen=True)
class Facts:
    attached: set[str]
    kept: set[str | None]
    """The volumes of the pods that stay, which will not detach."""
    in_cluster: int


async def gather(request: Request, view: View, reader: Reader) -> Facts:
    client, name = reader.client, request.node.name
    attachments = await client.list(ATTACHMENTS, complete=True)
    attached = {each.volume for each in attachments if each.node == name and each.volume}
    pods = await reader.pods_on(name) if attached else []
    # That list may lag, and show a pod that has been evicted.
    evicted = {pod.uid for pod in leaving(pods, reader.settings)}
    claims = [
        (pod.namespace, claim)
        for pod in pods
        if not (pod.finished or pod.uid in evicted)
        for claim in (*pod.volume_claims, *pod.ephemeral_claims)
    ]
    kept = await read_each(claims, lambda it: client.find(CLAIMED_VOLUMES, it[1], namespace=it[0]))
    return Facts(attached, set(kept.values()), len(attachments))


def judge(request: Request, facts: Facts, view: View) -> Iterator[NodeHold]:
    if volumes := sorted(each for each in facts.attached if each not in facts.kept):
        yield NodeHold(
            "VolumesAttached",
            f"waiting for volumes to detach: {listing(volumes)}",
            "see why with kubectl describe volumeattachments",
            view.now + timedelta(seconds=1 + facts.in_cluster / _READ_PER_SECOND),
        )
