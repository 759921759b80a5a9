"""Kubernetes' rules for names, labels and label selectors."""

import re
from collections.abc import Mapping
from typing import Self

from msgspec import Struct

NAME_PATTERN = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
SUBDOMAIN_PATTERN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
WORD_PATTERN = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
KEY_PATTERN = f"({SUBDOMAIN_PATTERN}/)?{WORD_PATTERN}"

_TERM = re.compile(
    r"\s*(?:!\s*(?P<absent>[^\s,!=<>()]+)|(?P<key>[^\s,!=<>()]+)"
    r"(?:\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>[^\s,]*)|\s+(?P<word>in|notin)\s*\((?P<set>[^()]*)\))?"
    r")\s*(?:,|\Z)"
)
_OPERATORS = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
    None: "Exists",
}


def is_subdomain(text: str) -> bool:
    """Whether this can name a Node, a ConfigMap and most other objects."""
    return len(text) <= 253 and re.fullmatch(SUBDOMAIN_PATTERN, text) is not None


def check_key(key: str) -> str:
    """Return a valid label or taint key, or raise ValueError."""
    if len(key.rpartition("/")[0]) > 253 or not re.fullmatch(KEY_PATTERN, key):
        raise ValueError(f"{key!r} is not a valid key: use a name such as example.com/tier")
    return key


def check_value(value: str) -> str:
    """Return a valid label or taint value, or raise ValueError."""
    if value and not re.fullmatch(WORD_PATTERN, value):
        raise ValueError(
            f"{value!r} is not a valid value: use at most 63 letters, digits, '-', '_' or '.', "
            "with a letter or digit at each end"
        )
    return value


class Requirement(Struct, frozen=True):
    """One of `matchExpressions`, in a label selector or a node affinity term."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if len(self.values) == 1:
                have, bound = _integer(value), _integer(self.values[0])
                if have is None or bound is None:
                    return False
                return have > bound if self.operator == "Gt" else have < bound
        return False


class Selector(Struct, frozen=True, rename="camel"):
    """Decodes from the API's LabelSelector. An empty one matches everything."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self.match_labels.items()) and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a selector as `kubectl -l` does, or raise ValueError."""
        requirements, rest = [], text.strip()
        while rest:
            if not (term := _TERM.match(rest)):
                raise ValueError("use a label selector such as pool=gpu,zone in (a,b),!spot")
            requirements.append(_requirement(term))
            rest = rest[term.end() :]
        return cls(match_expressions=tuple(requirements))


def _requirement(term: re.Match[str]) -> Requirement:
    if term["absent"]:
        return Requirement(check_key(term["absent"]), "DoesNotExist")
    operator = _OPERATORS[term["sign"] or term["word"]]
    values = term["set"].split(",") if term["word"] else [term["value"]] if term["sign"] else []
    if operator in {"Gt", "Lt"} and _integer(values[0]) is None:
        raise ValueError(f"{term['sign']} needs a whole number, not {values[0]!r}")
    checked = tuple(check_value(value.strip()) for value in values)
    return Requirement(check_key(term["key"]), operator, checked)


def _integer(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[-+]?[0-9]{1,19}", text) else None
