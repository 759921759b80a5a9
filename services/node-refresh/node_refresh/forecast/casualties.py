"""What a drain would cost, though none of it holds the node."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from node_refresh.resources.pods import SAFE_TO_EVICT, Pod, awaited
from node_refresh.resources.spec import DrainRules


class Remark(Struct, frozen=True):
    pod: str
    reason: str


def jobs(pods: Sequence[Pod], rules: DrainRules) -> Iterator[Remark]:
    for pod in _evicted(pods, rules):
        if pod.owner and pod.owner.kind == "Job":
            job = f"{pod.namespace}/{pod.owner.name}"
            yield Remark(pod.key, f"of the Job {job} would be killed, since waitForJobs is off")


def not_safe_to_evict(pods: Sequence[Pod], rules: DrainRules) -> Iterator[Remark]:
    for pod in _evicted(pods, rules):
        if not pod.safe_to_evict:
            yield Remark(pod.key, f"is annotated {SAFE_TO_EVICT}=false, and would be evicted")


def long_grace(pods: Sequence[Pod], rules: DrainRules) -> Iterator[Remark]:
    for pod in _evicted(pods, rules):
        if pod.grace_seconds > rules.timeout_seconds:
            yield Remark(
                pod.key,
                f"has a grace period of {pod.grace_seconds}s, "
                f"longer than the drain's timeout of {rules.timeout_seconds}s",
            )


def _evicted(pods: Sequence[Pod], rules: DrainRules) -> Iterator[Pod]:
    finishing = {pod.uid for pod in awaited(pods, rules)}
    return (pod for pod in pods if not (pod.terminating or pod.uid in finishing))
