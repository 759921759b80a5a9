"""PyYAML, set up to read values as kubectl does, and to refuse a file that is past our limits."""

import re
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_VALUES = 1_000_000
MAX_ALIASED_BYTES = 4 * 2**20
_TAG = "tag:yaml.org,2002:"


class ContentError(yaml.MarkedYAMLError):
    """The file is valid YAML, but we refuse what it holds at this node or event."""

    def __init__(self, where: Any, problem: str) -> None:
        super().__init__(problem=problem, problem_mark=where.start_mark)


class Loader(yaml.CSafeLoader):
    bool_values = yaml.CSafeLoader.bool_values | {"y": True, "n": False}

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if not isinstance(node, yaml.ScalarNode):
            node.tag = _TAG + ("map" if isinstance(node, yaml.MappingNode) else "seq")
        # For kubectl, a date stays text, and 22:00 is not a number in base 60.
        elif kind not in {"null", "bool", "int", "float"} or ":" in node.value:
            return node.value
        try:
            value = super().construct_object(node, deep)
        except (ValueError, LookupError):
            raise ContentError(node, f"{node.value!r} is not a valid {kind}") from None
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def flatten_mapping(self, node: Any) -> None:
        """PyYAML lets the last of two equal keys win, which could lose a whole object."""
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ContentError(key, "a key must be text; is this an unrendered template?")
            if key.tag != _TAG + "merge":
                if key.value in seen:
                    problem = f"{key.value!r} appears twice; separate objects with a --- line"
                    raise ContentError(key, problem)
                seen.add(key.value)
                key.tag = _TAG + "str"
        super().flatten_mapping(node)
        # A merge repeats keys on purpose, and an alias can bring this mapping here again.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())


# kubectl also reads y and n as booleans, and 1e3 and 09 as numbers.
for _kind, _pattern in {
    "bool": "[yYnN]",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
}.items():
    Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"(?:{_pattern})$"), None)


def check_limits(text: str) -> None:
    """Run this before loading. It builds nothing, so it is quick and can't overflow the stack."""
    values = size = aliased = 0
    anchors: dict[str, tuple[int, int]] = {}  # The size and the depth that an alias stands for.
    parents: list[list[Any]] = []  # Each one's anchor, the size at its start, and its depth so far.
    for event in iter(yaml.CSafeLoader(text).get_event, None):
        if isinstance(event, yaml.ScalarEvent):
            anchor, start, depth = event.anchor, size, 0
            values, size = values + 1, size + 1 + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(event.anchor or "", None)
            parents.append([event.anchor, size, 1])
            anchor, depth, values, size = None, 0, values + 1, size + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, depth = parents.pop()
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ContentError(event, f"*{event.anchor} is undefined, or contains itself")
            anchor, (repeated, depth) = None, anchors[event.anchor]
            values, size, aliased = values + 1, size + repeated, aliased + repeated
        else:
            continue
        if anchor:
            anchors[anchor] = size - start, depth
        if depth and parents:
            parents[-1][2] = max(parents[-1][2], depth + 1)
        if len(parents) + depth > MAX_DEPTH:
            raise ContentError(event, f"it is nested more than {MAX_DEPTH} levels deep")
        if aliased > MAX_ALIASED_BYTES:
            raise ContentError(event, f"its aliases repeat more than {MAX_ALIASED_BYTES >> 20} MiB")
        if values > MAX_VALUES:
            raise ContentError(event, f"it has more than {MAX_VALUES:,} keys and values")
