"""PyYAML, set up to read values as kubectl does, and to refuse a file that is past our limits."""

import json
import re
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.constructor import SafeConstructor
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.parser import Parser
from yaml.reader import ReaderError
from yaml.resolver import Resolver

_DEEPEST = 100
_MOST_VALUES = 1_000_000
_MOST_REPEATED = 4 * 2**20
# How JSON may write an emoji, and the one thing in JSON that libyaml refuses.
_ESCAPED_PAIR = re.compile(rb"(?i)(?<!\\)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}")
_TAG = "tag:yaml.org,2002:"


class Mistake(yaml.MarkedYAMLError):
    def __init__(self, where: Any, problem: str) -> None:
        super().__init__(problem=problem, problem_mark=where.start_mark)


class Loader(Parser, Composer, SafeConstructor, Resolver):
    def __init__(self, data: bytes) -> None:
        for part in (Parser, Composer, SafeConstructor, Resolver):
            part.__init__(self)
        # libyaml's scanner is quick and takes JSON's tabs. Its composer could not be limited.
        scanner = CParser(_ESCAPED_PAIR.sub(lambda it: json.loads(b'"%b"' % it[0]).encode(), data))
        self.check_token, self.peek_token = scanner.check_token, scanner.peek_token
        self.get_token = scanner.get_token
        self._depth = self._deepest = self._values = self._size = self._repeated = 0
        self._extents: dict[str, tuple[int, int]] = {}  # The size and depth of each anchor.

    def parse_document_start(self) -> Any:
        # jq writes JSON objects in a row, with no --- between them.
        if self.check_token(yaml.FlowMappingStartToken, yaml.FlowSequenceStartToken):
            return self.parse_implicit_document_start()  # type: ignore[no-untyped-call]
        return super().parse_document_start()  # type: ignore[no-untyped-call]

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        size_before, deepest_before, self._deepest = self._size, self._deepest, 0
        self._depth += 1
        self._count(event)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.MappingStartEvent):
            _check_keys(node)
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._extents[event.anchor] = self._size - size_before, self._deepest - self._depth
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _count(self, event: Any) -> None:
        """An alias counts as all that it stands for, which is what its readers will meet."""
        size, depth = 1 + len(getattr(event, "value", "")), 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._extents:
                raise Mistake(event, f"*{event.anchor} is undefined, or contains itself")
            size, depth = self._extents[event.anchor]
            self._repeated += size
        elif event.anchor:
            self._extents.pop(event.anchor, None)
        self._values, self._size = self._values + 1, self._size + size
        self._deepest = self._depth + depth - 1
        if self._deepest > _DEEPEST:
            raise Mistake(event, f"it is nested more than {_DEEPEST} levels deep")
        if self._repeated > _MOST_REPEATED:
            raise Mistake(event, f"its aliases repeat more than {_MOST_REPEATED >> 20} MiB")
        if self._values > _MOST_VALUES:
            raise Mistake(event, f"it has more than {_MOST_VALUES:,} keys and values")

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if not isinstance(node, yaml.ScalarNode):
            node.tag = _TAG + ("map" if isinstance(node, yaml.MappingNode) else "seq")
        # As for kubectl, a date stays text, and 22:00 is no number in base 60.
        elif kind not in {"null", "bool", "int", "float"} or ":" in node.value:
            return node.value
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError):
            raise Mistake(node, f"{node.value!r} is not a valid {kind}") from None


def _check_keys(mapping: Any) -> None:
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise Mistake(key, "a key must be text; is this an unrendered template?")
        if key.tag == _TAG + "merge":
            continue
        if key.value in seen:  # The last one would win, and a whole object be lost in silence.
            raise Mistake(key, f"{key.value!r} appears twice; separate objects with a --- line")
        seen.add(key.value)
        key.tag = _TAG + "str"


def mistake_in(cause: yaml.YAMLError, data: bytes) -> tuple[int, str]:
    """The line, counting from 1, and what is wrong there."""
    if isinstance(cause, ReaderError):
        line = data.count(b"\n", 0, cause.position) + 1
        return line, f"{cause.reason}; save the file as YAML or JSON in UTF-8"
    assert isinstance(cause, yaml.MarkedYAMLError)
    # A token such as an open quote fails some way after its start, where the mistake is.
    scanning = isinstance(cause, yaml.scanner.ScannerError)
    mark = (cause.context_mark if scanning else None) or cause.problem_mark
    line = mark.line + 1 if mark else 1
    if isinstance(cause, Mistake):
        return line, str(cause.problem)
    hint = "(look for a tab, a non-breaking space, an open quote or a Markdown fence)"
    return line, f"not valid YAML or JSON: {cause.problem}" + f" {hint}" * scanning
