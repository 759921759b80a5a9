"""`nodekeeper records`: the preserved taints, and their backup."""

import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nodekeeper_cli import files, terminal
from nodekeeper_cli.backup_file import parse_backup
from nodekeeper_cli.installation import open_installation
from nodekeeper_common.api.client import Client
from nodekeeper_common.clock import utc_now
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.text import listing
from taint_preserver import backup
from taint_preserver.settings import Settings


@asynccontextmanager
async def _open(flags: Namespace, doing: str) -> AsyncIterator[tuple[Client, Settings]]:
    async with open_installation(flags) as installation:
        preserver = (await installation.controllers()).taint_preserver
        if preserver.deployment is None or preserver.bad_setting:
            place = f"records in the namespace {preserver.settings.configmap_namespace}"
            terminal.warn(f"taint-preserver: {preserver.note}, and {place} (see -n)")
        with terminal.progress(doing):
            yield installation.client, preserver.settings


async def run_list(flags: Namespace) -> None:
    async with _open(flags, "Reading the records") as (client, settings):
        records = await backup.list_records(client, settings)
    if flags.output == "json":
        terminal.print_json({"records": records})
    elif not records:
        terminal.warn(f"no records in the namespace {settings.configmap_namespace}")
    else:
        now = utc_now()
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
    async with _open(flags, "Reading the records") as (client, settings):
        export = await backup.export_records(client, settings, as_json=flags.output == "json")
    sys.stdout.write(export.text)
    terminal.warn(f"exported {export.count} records from {settings.configmap_namespace}")
    if export.left_out:
        problems = (f"{name} ({problem})" for name, problem in export.left_out.items())
        raise NodekeeperError(f"left out as unreadable: {listing(problems)}")


async def run_import(flags: Namespace) -> None:
    parsed = parse_backup(*files.read(flags.filename))
    async with _open(flags, f"Importing {len(parsed.records)} records") as (client, settings):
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
