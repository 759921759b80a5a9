"""Reads Kubernetes manifests from a file's bytes, which libyaml decodes and scans."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from nodekeeper_cli.yaml_loader import Loader, Mistake, mistake_in
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import NodekeeperError


@dataclass(frozen=True)
class Manifest:
    body: Json
    """Has a `kind`, and holds only what JSON can."""
    node: yaml.Node | None = field(default=None, repr=False, compare=False)

    @property
    def line(self) -> int:
        return self.line_of()

    def line_of(self, *keys: str) -> int:
        """The line of a nested key, or of as much of its path as the file has."""
        found = value = self.node
        for key in keys:
            if not (entry := _entry(value, key)):
                break
            found, value = entry
        return int(found.start_mark.line) + 1 if found else 0


def read_manifests(data: bytes, source: str) -> list[Manifest]:
    """Every object in a YAML or JSON file, with each List opened. An empty file has none.

    Raises NodekeeperError that starts with `source` and the line.
    """
    loader, found = Loader(data), list[Manifest]()
    try:
        while loader.check_node():
            node = loader.get_node()
            found += _manifests_in(loader.construct_document(node), node, {})
    except yaml.YAMLError as cause:
        line, problem = mistake_in(cause, data)
        raise NodekeeperError(f"{source}, line {line}: {problem}") from None
    return found


def _entry(mapping: yaml.Node | None, key: str) -> tuple[yaml.Node, yaml.Node] | None:
    entries = mapping.value if isinstance(mapping, yaml.MappingNode) else []
    return next((each for each in reversed(entries) if each[0].value == key), None)


def _manifests_in(document: Any, node: Any, implied: Json) -> Iterator[Manifest]:
    if document is None:
        return
    if isinstance(document, list):
        for item, its_node in zip(document, node.value, strict=True):
            yield from _manifests_in(item, its_node, implied)
        return
    if not isinstance(document, dict):
        raise Mistake(node, "expected a Kubernetes object, with apiVersion, kind and metadata")
    body = {**implied, **document}
    if not isinstance(kind := body.get("kind"), str) or not kind:
        raise Mistake(node, "this object has no kind")
    if not (kind == "List" or (kind.endswith("List") and "items" in body)):
        yield Manifest(body, node)
    elif (items := _entry(node, "items")) and isinstance(body["items"], list | None):
        # The API's own lists, such as a ConfigMapList, leave these out of their items.
        typed = {"apiVersion": body.get("apiVersion"), "kind": kind.removesuffix("List")}
        yield from _manifests_in(body["items"], items[1], typed if typed["kind"] else {})
    else:
        raise Mistake(node, f"a {kind} needs a list called items")
