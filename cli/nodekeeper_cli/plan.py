"""`nodekeeper plan`: what a refresh would do. It changes nothing."""

from argparse import Namespace
from collections import Counter
from datetime import datetime

from node_refresh.api.manifest import ManifestError
from node_refresh.diagnosis import plan
from node_refresh.explain.plan import NodePlan, Plan
from nodekeeper_cli import files, terminal
from nodekeeper_cli.installation import open_installation
from nodekeeper_cli.manifests import Manifest, read_manifests
from nodekeeper_common.api import resources
from nodekeeper_common.errors import NodekeeperError

_COLOURS = {"ready": "green", "blocked": "red"}


async def run(flags: Namespace) -> None:
    source, wanted = _from_file(flags.filename) if flags.name is None else ("", [])
    async with open_installation(flags) as installation:
        if not wanted:
            if not (stored := await installation.client.find(resources.NODE_REFRESHES, flags.name)):
                raise NodekeeperError(f"there is no NodeRefresh {flags.name!r}")
            wanted = [Manifest(stored)]
        with terminal.progress("Reading the cluster"):
            controllers, cluster = await installation.look()
            controller, plans = controllers.node_refresh, []
            for manifest in wanted:
                try:
                    plans.append(await plan(cluster, controller.settings, manifest.body))
                except ManifestError as cause:
                    place = f"{source}, line {manifest.line_of(*cause.path)}: " if source else ""
                    raise NodekeeperError(f"{place}{cause}") from None
    if controller.note:
        terminal.warn(f"node-refresh: {controller.note}")
    if flags.output == "json":
        terminal.print_json({"plans": plans})
        return
    for each in plans:
        _show(each, cluster.now)


def _from_file(filename: str) -> tuple[str, list[Manifest]]:
    data, source = files.read(filename)
    kind = resources.NODE_REFRESHES.kind
    if not (manifests := read_manifests(data, source)):
        raise NodekeeperError(f"{source} holds no {kind}")
    if not (found := [each for each in manifests if _is_meant(each)]):
        line, other = manifests[0].line_of("kind"), manifests[0].body["kind"]
        raise NodekeeperError(f"{source}, line {line}: its kind is {other!r}, and none is {kind}")
    return source, found


def _is_meant(manifest: Manifest) -> bool:
    """A misspelt kind in our API group is a mistake to report, and not another object to skip."""
    ours, version = resources.NODE_REFRESHES, str(manifest.body.get("apiVersion"))
    return (
        manifest.body["kind"] == ours.kind
        or version.partition("/")[0] == ours.api_version.partition("/")[0]
    )


def _show(each: Plan, now: datetime) -> None:
    terminal.say(f"NodeRefresh {each.name}", "bold")
    states = Counter(node.state for node in each.nodes)
    never = "not while it is suspended" if each.due else "once a node is due"
    facts = [
        ("action", each.action),
        ("at a time", str(each.budget)),
        ("canaries", ", ".join(each.canaries) or None),
        ("due", terminal.when(each.due, now)),
        ("window opens", terminal.when(each.window_opens, now)),
        ("starts", terminal.when(each.starts, now) or never),
        ("done", f"{each.done} nodes of this cycle" if each.done else None),
        ("nodes", ", ".join(f"{count} {state}" for state, count in states.items()) or None),
        *(("blocked by", terminal.plain(blocker, "red")) for blocker in each.blockers),
        *(("note", warning) for warning in each.warnings),
    ]
    terminal.facts(facts)
    for number, node in enumerate(each.nodes, start=1):
        _show_node(number, node)


def _show_node(number: int, node: NodePlan) -> None:
    state = terminal.plain(node.state, _COLOURS.get(node.state, "yellow"))
    terminal.console.print(terminal.plain(f"{number}. {node.name}: ", "bold") + state)
    terminal.facts(
        [
            ("due", node.due),
            ("action", node.action),
            *(
                row
                for it in node.holds
                for row in (("blocked by", it.message), ("way out", it.way_out))
            ),
            *(("note", warning) for warning in node.warnings),
            *(("no place", each.pod) for each in node.no_place),
            *((move.how, move.pod) for move in node.pods),
        ]
    )
