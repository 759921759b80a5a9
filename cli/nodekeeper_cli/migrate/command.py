"""`nodekeeper migrate kured`: finds the DaemonSet, and prints the values and the notes."""

import re
import textwrap
from argparse import Namespace
from functools import partial
from typing import Any

import msgspec
import yaml

from nodekeeper_cli import files, terminal
from nodekeeper_cli.environment import Environment, config_map_in_cluster, environment_of
from nodekeeper_cli.manifests import read_manifests
from nodekeeper_cli.migrate.daemon_set import DaemonSet, decode, without_nulls
from nodekeeper_cli.migrate.kured_values import translate
from nodekeeper_cli.migrate.notes import Kind, Note
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import connect
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import NodekeeperError, UsageError

_HEADINGS = {
    Kind.SUSPENDS: "No node is rebooted until you settle these and remove reboots.spec.suspend:",
    Kind.TO_DO: "To do:",
    Kind.NO_EQUIVALENT: "No equivalent:",
    Kind.DIFFERS: "Works differently:",
}


async def run_kured(flags: Namespace) -> None:
    daemon_set, env = await (_from_file if flags.filename else _from_cluster)(flags)
    values, notes = translate(daemon_set, env)
    if flags.output == "json":
        terminal.print_json({"values": values, "notes": notes})
    else:
        print(yaml.dump(values, Dumper=_ForHelm, sort_keys=False, width=2**16), end="", flush=True)
    _tell(daemon_set, notes)


async def _from_cluster(flags: Namespace) -> tuple[DaemonSet, Environment]:
    async with connect("nodekeeper", flags.kubeconfig, flags.context) as client:
        bodies = await client.list(resources.DAEMON_SETS, namespace=flags.namespace)
        found = _choose([decode(body, "the cluster") for body in bodies], flags, "the cluster")
        config_map = partial(config_map_in_cluster, client, found.metadata.namespace)
        return found, await environment_of(_container(found), found.metadata.namespace, config_map)


async def _from_file(flags: Namespace) -> tuple[DaemonSet, Environment]:
    data, source = files.read(flags.filename)
    manifests = read_manifests(data, source)
    daemon_sets = [
        decode(each.body, f"{source}, line {each.line}")
        for each in manifests
        if each.body["kind"] == "DaemonSet"
    ]
    found = _choose(daemon_sets, flags, source)

    async def config_map(name: str) -> dict[str, str] | None:
        for manifest in manifests:
            match manifest.body:
                case {"kind": "ConfigMap", "metadata": dict(metadata), "data": dict(entries)}:
                    here = metadata.get("namespace") in {None, found.metadata.namespace}
                    if here and metadata.get("name") == name:
                        return {key: str(text) for key, text in entries.items()}
        return None

    return found, await environment_of(_container(found), found.metadata.namespace, config_map)


def _container(daemon_set: DaemonSet) -> Json:
    container: Json = without_nulls(msgspec.to_builtins(daemon_set.container))
    return container


def _choose(daemon_sets: list[DaemonSet], flags: Namespace, source: str) -> DaemonSet:
    found = [
        each
        for each in daemon_sets
        if each.is_kured
        and flags.name in {None, each.metadata.name, each.title}
        and (not flags.namespace or each.metadata.namespace in {"", flags.namespace})
    ]
    if not found:
        named = f" named {flags.name}" if flags.name else ""
        named += f" in the namespace {flags.namespace}" if flags.namespace else ""
        hint = ". For a chart's values, give the output of `helm template`" * bool(flags.filename)
        raise NodekeeperError(f"{source} has no DaemonSet of kured{named}{hint}")
    if len(found) > 1:
        titles = ", ".join(each.title for each in found)
        raise UsageError(f"{source} has several DaemonSets of kured: name one of {titles}")
    return found[0]


def _tell(daemon_set: DaemonSet, notes: list[Note]) -> None:
    terminal.warn(f"Read the DaemonSet {daemon_set.title}. Remove it before you install.")
    for kind, heading in _HEADINGS.items():
        if of_kind := [note for note in notes if note.kind is kind]:
            terminal.warn("")
            terminal.warn(heading)
            for note in of_kind:
                for line in textwrap.wrap(
                    f"{note.setting}: {note.message}",
                    width=100,
                    initial_indent="  ",
                    subsequent_indent="    ",
                    break_on_hyphens=False,
                ):
                    terminal.warn(line)


class _ForHelm(yaml.SafeDumper):
    """Quotes more than PyYAML would, since Helm reads `y` as true and `1e3` as a number."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str) and not re.fullmatch(r"[A-Za-z/][-A-Za-z0-9_./]+", data):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style="'")
        return super().represent_data(data)
