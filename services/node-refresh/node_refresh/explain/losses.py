"""What a drain would cost, although none of it blocks the node."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from node_refresh.api.spec import DrainRules
from node_refresh.cluster.pods import SAFE_TO_EVICT, Pod
from node_refresh.maintenance.drain_plan import why_it_cannot_stay


class Remark(Struct, frozen=True):
    pod: str
    reason: str


def jobs(pods: Sequence[Pod], rules: DrainRules) -> Iterator[Remark]:
    for pod in pods:
        if pod.workload and pod.is_of("Job"):
            job = f"{pod.namespace}/{pod.workload.name}"
            yield Remark(pod.key, f"of the Job {job} would be killed, since waitForJobs is off")


def not_safe_to_evict(pods: Sequence[Pod], rules: DrainRules) -> Iterator[Remark]:
    for pod in pods:
        if pod.safe_to_evict is False:
            yield Remark(pod.key, f"is annotated {SAFE_TO_EVICT}=false, and would be evicted")


def long_grace(pods: Sequence[Pod], rules: DrainRules) -> Iterator[Remark]:
    for pod in pods:
        if pod.grace_seconds > rules.timeout_seconds:
            yield Remark(
                pod.key,
                f"has a grace period of {pod.grace_seconds}s, "
                f"longer than the drain's timeout of {rules.timeout_seconds}s",
            )


def empty_dirs(pods: Sequence[Pod], rules: DrainRules) -> Iterator[Remark]:
    yield from (
        Remark(pod.key, "would lose what is in its emptyDir") for pod in pods if pod.empty_dir
    )


def returning(pods: Sequence[Pod], rules: DrainRules) -> Iterator[Remark]:
    for pod in pods:
        if pod.ignores_cordon and pod.workload:
            why = why_it_cannot_stay(pod)
            then = f"it blocks the drain, since it {why}" if why else "it stays through the action"
            yield Remark(pod.key, f"ignores a cordon; if it returns after two evictions, {then}")
