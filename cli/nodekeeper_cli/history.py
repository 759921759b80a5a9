"""`nodekeeper history`: what the suite did and why, and who told it to."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta

from nodekeeper_cli import terminal
from nodekeeper_cli.installation import Controllers, Installation, open_installation
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.resources import resource
from nodekeeper_common.clock import format_time
from nodekeeper_common.errors import ApiError, ConflictError, NodekeeperError
from nodekeeper_common.on_call.history import KEPT_FOR, Entry, History, read_history
from nodekeeper_common.runtime.events import Audit
from nodekeeper_common.text import listing

_WHO_AM_I = resource("authentication.k8s.io/v1", "SelfSubjectReview", namespaced=False)
_ATTEMPTS = 5


async def run(flags: Namespace) -> None:
    entries, problems = list[Entry](), list[str]()
    async with open_installation(flags) as installation:
        with terminal.progress("Reading the history"):
            controllers = await installation.controllers()
            places = sorted({each.settings.pod_namespace for each in controllers.of_nodes})
            asked = installation.now() - flags.since
            kept_since = since = asked + max(flags.since - KEPT_FOR, timedelta())
            for place in places:
                found = await read_history(installation.client, place, since=since, node=flags.node)
                entries += found.entries
                problems += found.problems
                kept_since = max(kept_since, found.complete_since or kept_since)
    if kept_since > asked:
        start = format_time(kept_since)
        terminal.warn(f"--since reaches past what is kept: the history is complete from {start}")
    entries.sort(key=lambda entry: entry.time)
    if flags.output == "json":
        terminal.print_json({"entries": entries, "completeSince": kept_since})
    elif entries:
        rows = (
            (format_time(it.time), it.controller, it.node, it.reason, it.message) for it in entries
        )
        headers = ["TIME", "CONTROLLER", "NODE", "REASON", "MESSAGE"]
        terminal.console.print(terminal.table(headers, rows))
    else:
        about = f" about {flags.node}" if flags.node else ""
        terminal.warn(f"no entries{about} since {format_time(since)} in {listing(places)}")
    if problems:
        raise NodekeeperError(f"some entries are missing: {listing(problems)}")


async def who_am_i(client: Client) -> str:
    """As the API server knows us."""
    with suppress(ApiError):
        return str((await client.create(_WHO_AM_I, {}))["status"]["userInfo"]["username"])
    return "an unknown user"


async def record(
    installation: Installation,
    controllers: Controllers,
    node: str | None,
    reason: str,
    what: str,
    audit: Audit,
) -> None:
    """The controllers may be down, and can't tell who deleted an object, so a command says so."""
    client, namespace = installation.client, controllers.node_refresh.settings.pod_namespace
    entry = Entry(installation.now(), "nodekeeper", node, reason, what, **asdict(audit))
    try:
        for _ in range(_ATTEMPTS):
            with suppress(ConflictError):
                await History(client, namespace, entry.controller).append([entry])
                return
        terminal.warn("done, but not in the history: others keep writing to it")
    except ApiError as cause:
        terminal.warn(f"done, but not in the history: {cause}")
