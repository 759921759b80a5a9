"""A pod as the scheduler sees it: what it needs of a node, and of the pods around it."""

from collections.abc import Mapping

from msgspec import Struct

from nodekeeper_common.api.labels import Requirement
from nodekeeper_common.nodes.placement import AffinityTerm, Toleration

Labels = Mapping[str, str]
Terms = tuple[AffinityTerm, ...]
"""A node must match one of them."""


class Port(Struct, frozen=True):
    number: int
    protocol: str
    address: str
    """Empty for all of the node's."""


class NodeRules(Struct, frozen=True, cache_hash=True):
    """What decides without a look at any other pod."""

    selector: tuple[tuple[str, str], ...] = ()
    affinity: Terms = ()
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Terms, ...] = ()


class Needs(Struct, frozen=True, cache_hash=True):
    requests: tuple[tuple[str, int], ...] = ()
    """In thousandths, with the pod itself among them as `pods`."""
    ports: tuple[Port, ...] = ()
    rules: NodeRules = NodeRules()
    displaces: bool = True
    """Whether placeholders, the pods of negative priority, make way for it."""


class Scope(Struct, frozen=True):
    """The namespaces with these names, and those that the selector matches."""

    names: frozenset[str]
    selector: tuple[Requirement, ...] | None = None


class Peers(Struct, frozen=True, cache_hash=True):
    """The pods that a rule is about: those in all of the scopes that the selector matches."""

    scopes: tuple[Scope, ...]
    selector: tuple[Requirement, ...]

    @property
    def namespace(self) -> str | None:
        """The only one in which they can be."""
        only = (it.names for it in self.scopes if len(it.names) == 1 and it.selector is None)
        return next((name for names in only for name in names), None)

    def include(self, namespace: str, labels: Labels, namespaces: Mapping[str, Labels]) -> bool:
        return all(each.matches(labels) for each in self.selector) and all(
            namespace in scope.names
            or (
                scope.selector is not None
                and all(it.matches(namespaces.get(namespace, {})) for it in scope.selector)
            )
            for scope in self.scopes
        )


class Term(Struct, frozen=True):
    """Peers, in the domains into which a node label divides the cluster."""

    peers: Peers
    key: str


class Spread(Struct, frozen=True):
    term: Term
    max_skew: int
    min_domains: int
    honours_affinity: bool
    honours_taints: bool


class Constraints(Struct, frozen=True, cache_hash=True, weakref=True):
    """All that decides where a pod may run. The pods of one workload share one object."""

    needs: Needs = Needs()
    affinity: tuple[Term, ...] = ()
    anti_affinity: tuple[Term, ...] = ()
    spreads: tuple[Spread, ...] = ()
    placeholder: bool = False
    """Whether its priority is negative, so that it only reserves room for others."""
    unknown: str | None = None
    """Why we can't say where it may run."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return (*self.affinity, *self.anti_affinity, *(each.term for each in self.spreads))
