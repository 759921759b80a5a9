"""PodDisruptionBudgets, and which of them cover a pod."""

from collections.abc import Iterator

from nodekeeper_common.api import resources
from nodekeeper_common.api.labels import Selector
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire

IndexKey = tuple[str, str, str]
"""A namespace, and a label's key and value. Both are empty for a budget that requires no label."""


class DisruptionBudget(ApiObject, frozen=True, kw_only=True):
    selector: Selector | None = None
    allowed: int = 0
    never_opens: bool = False
    """Whether it is written to refuse every eviction, however healthy its pods are."""

    def index_keys(self) -> Iterator[IndexKey]:
        """Files it under one required label, so that a pod is tested against few budgets."""
        if self.selector is None:
            return
        required = [(key, (value,)) for key, value in self.selector.match_labels.items()]
        among = [
            (it.key, it.values) for it in self.selector.match_expressions if it.operator == "In"
        ]
        key, values = next(iter((*required, *among)), ("", ("",)))
        yield from ((self.namespace, key, value) for value in values)


class _Spec(Wire):
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    selector: Selector | None = None


class _Status(Wire):
    disruptions_allowed: int = 0
    expected_pods: int = 0


class _Budget(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _from_wire(budget: _Budget) -> DisruptionBudget:
    least, pods = budget.spec.min_available, budget.status.expected_pods
    return DisruptionBudget(
        **budget.metadata.identity(),
        selector=budget.spec.selector,
        allowed=budget.status.disruptions_allowed,
        never_opens=budget.spec.max_unavailable in {0, "0%"}
        or least == "100%"
        or (isinstance(least, int) and least > max(pods, 1)),
    )


DISRUPTION_BUDGETS = resources.DISRUPTION_BUDGETS.decoded(_Budget, _from_wire)
