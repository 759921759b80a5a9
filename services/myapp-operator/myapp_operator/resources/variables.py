"""The order of `envVars`. The kubelet expands `$(NAME)` only if NAME comes earlier."""

import re
from collections.abc import Mapping, Sequence

# `$$` is an escape. A reference without its `)` takes the rest, which keeps the search linear.
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)(\)?)")


def in_order(env: Mapping[str, str]) -> list[str]:
    """Sort by name, unless another order expands more references. A new order restarts the pods."""
    by_name = sorted(env)
    if not (broken := unexpanded(env, by_name)):
        return by_name
    ordered, entered = dict[str, None](), set[str]()
    stack = by_name[::-1]
    while stack:
        if (name := stack[-1]) in entered:
            ordered.setdefault(stack.pop())
        else:
            entered.add(name)
            stack += sorted(_needs(env, name) - entered, reverse=True)
    return list(ordered) if len(unexpanded(env, list(ordered))) < len(broken) else by_name


def unexpanded(env: Mapping[str, str], order: Sequence[str]) -> set[str]:
    """The variables that refer to a later one."""
    place = {name: number for number, name in enumerate(order)}
    return {name for name in order if any(place[it] > place[name] for it in _needs(env, name))}


def _needs(env: Mapping[str, str], name: str) -> set[str]:
    # A reference to the variable itself, or to one that is not listed, may be resolved by
    # `envFrom`.
    found = _REFERENCE.findall(env[name])
    return {other for other, closed in found if closed and other != name and other in env}
