"""kured takes any of several selectors, where a NodeRefresh takes one."""

from collections.abc import Sequence

from nodekeeper_common.api.labels import Requirement

_FORMS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
    "Gt": "{key}>{values}",
    "Lt": "{key}<{values}",
}


def any_of(selectors: Sequence[Sequence[Requirement]]) -> str | None:
    """One selector that matches just what any of these does, or None if there is none.

    There is one if they differ only in the values that they allow for one key.
    """
    shared = [each for each in selectors[0] if all(each in other for other in selectors)]
    rests = [[each for each in selector if each not in shared] for selector in selectors]
    if all(rests):
        key = rests[0][0].key
        if any([(each.key, each.operator) for each in rest] != [(key, "In")] for rest in rests):
            return None
        values = dict.fromkeys(value for rest in rests for value in rest[0].values)
        shared.append(Requirement(key, "In", tuple(values)))
    if any(each.operator not in _FORMS for each in shared):
        return None
    return ",".join(map(_text, shared))


def _text(requirement: Requirement) -> str:
    one_value = requirement.operator == "In" and len(requirement.values) == 1
    form = "{key}={values}" if one_value else _FORMS[requirement.operator]
    return form.format(key=requirement.key, values=",".join(requirement.values))
