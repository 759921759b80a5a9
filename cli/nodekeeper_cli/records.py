"""`nodekeeper records`: the preserved taints, and their backup."""

import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from nodekeeper_cli import files, terminal
from nodekeeper_cli.backup_file import parse_backup
from nodekeeper_cli.installation import Installation, open_installation
from nodekeeper_common.api.client import Client
from nodekeeper_common.errors import MissingPermissionError, NodekeeperError, UsageError
from nodekeeper_common.text import listing
from taint_preserver import backup
from taint_preserver.settings import Settings


@dataclass(frozen=True)
class _Place:
    installation: Installation
    settings: Settings
    certain: bool
    """Whether the namespace is the one that a Deployment names."""


@asynccontextmanager
async def _open(flags: Namespace, doing: str) -> AsyncIterator[_Place]:
    async with open_installation(flags) as installation:
        preserver = (await installation.controllers()).taint_preserver
        settings = preserver.settings
        certain = bool(preserver.deployment) and not (
            "CONFIGMAP_NAMESPACE" in preserver.unknown or preserver.doubts
        )
        if not certain:
            namespace = flags.namespace or await _search(installation.client, settings)
            settings = replace(settings, configmap_namespace=namespace)
        if not certain or preserver.bad_setting:
            place = f"records in the namespace {settings.configmap_namespace}"
            terminal.warn(f"taint-preserver: {preserver.note}, and {place} (see -n)")
        with terminal.progress(doing):
            yield _Place(installation, settings, certain)


async def _search(client: Client, settings: Settings) -> str:
    """Find the records' namespace when there is no Deployment to name it, as after an uninstall."""
    found = []
    with suppress(MissingPermissionError):
        found = await backup.namespaces_with_records(client)
    if len(found) > 1 and client.namespace not in found:
        raise UsageError(f"there are records in {listing(found)}: choose with -n")
    return found[0] if len(found) == 1 else client.namespace or settings.configmap_namespace


async def _refuse_if_misplaced(place: _Place) -> None:
    """Refuse an empty export if the records may be elsewhere. It would pass for a good backup."""
    nothing = f"nothing was exported: {place.settings.configmap_namespace} has no records"
    with suppress(MissingPermissionError):
        if found := await backup.namespaces_with_records(place.installation.client):
            raise NodekeeperError(f"{nothing}, but there are some in {listing(found)}: use -n")
    if not place.certain:
        raise NodekeeperError(f"{nothing}, and none were found elsewhere: check --context and -n")


async def run_list(flags: Namespace) -> None:
    async with _open(flags, "Reading the records") as place:
        records = await backup.list_records(place.installation.client, place.settings)
    if flags.output == "json":
        terminal.print_json({"records": records})
    elif not records:
        terminal.warn(f"no records in the namespace {place.settings.configmap_namespace}")
    else:
        now = place.installation.now()
        rows = (
            (
                each.node or each.name,
                terminal.relative(each.gone_since, now),
                terminal.relative(each.expires, now),
                _contents(each),
            )
            for each in records
        )
        terminal.console.print(terminal.table(["NODE", "GONE", "EXPIRES", "KEPT"], rows))


def _contents(record: backup.Listed) -> terminal.Cell:
    if record.problem:
        return terminal.plain(f"unreadable: {record.problem}", "red")
    labels = (f"label {key}={value}" for key, value in record.labels.items())
    return ", ".join([*record.taints, *labels])


async def run_export(flags: Namespace) -> None:
    async with _open(flags, "Reading the records") as place:
        client, settings = place.installation.client, place.settings
        export = await backup.export_records(client, settings, as_json=flags.output == "json")
        if not (export.count or export.left_out):
            await _refuse_if_misplaced(place)
    sys.stdout.write(export.text)
    terminal.warn(f"exported {export.count} records from {settings.configmap_namespace}")
    if export.left_out:
        problems = (f"{name} ({problem})" for name, problem in export.left_out.items())
        raise NodekeeperError(f"left out as unreadable: {listing(problems)}")


async def run_import(flags: Namespace) -> None:
    parsed = parse_backup(*files.read(flags.filename))
    async with _open(flags, f"Importing {len(parsed.records)} records") as place:
        client, settings = place.installation.client, place.settings
        done = await backup.import_records(client, settings, parsed, force=flags.force)
    if parsed.skipped:
        terminal.warn(f"skipped, as they are not records: {listing(parsed.skipped)}")
    if done.overruled:
        terminal.warn(f"these nodes run, so their present taints win: {listing(done.overruled)}")
    if flags.output == "json":
        terminal.print_json(done)
    else:
        counts = len(done.created), len(done.replaced), len(done.unchanged)
        terminal.say("{} created, {} replaced, {} unchanged".format(*counts))
