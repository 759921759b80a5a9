"""The command line. Each command's module is imported only when it runs, so --help is quick."""

import argparse
import os
import sys
from datetime import timedelta
from importlib import import_module
from typing import Any, NoReturn

from nodekeeper_common import __version__
from nodekeeper_common.clock import parse_duration
from nodekeeper_common.errors import NodekeeperError, UsageError
from nodekeeper_common.text import printable

_LONGEST_REASON = 256


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, printable(f"{self.prog}: {message} (see --help)") + "\n")


def _add_cluster_flags(parser: argparse.ArgumentParser, default: str | None) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", default=default, help="as for kubectl")
    parser.add_argument("--context", metavar="NAME", default=default, help="as for kubectl")
    parser.add_argument(
        "-n", "--namespace", default=default, help="where Nodekeeper is installed (default: search)"
    )
    parser.add_argument(
        "-o", "--output", choices=["text", "json"], default=default, help="default: text"
    )


def _command(commands: Any, name: str, summary: str, run: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    if name != "demo":
        # As with kubectl, flags go before or after the command.
        _add_cluster_flags(parser, argparse.SUPPRESS)
    return parser


def _duration(text: str) -> timedelta:
    try:
        span = parse_duration(text)
    except ValueError as cause:
        raise argparse.ArgumentTypeError(str(cause)) from None
    if not timedelta(seconds=1) <= span <= timedelta(days=3650):
        raise argparse.ArgumentTypeError("use a duration from 1s to 3650d")
    return span


def _reason(text: str) -> str:
    if not 0 < len(text.strip()) <= _LONGEST_REASON:
        raise argparse.ArgumentTypeError(f"use 1 to {_LONGEST_REASON} characters")
    return printable(text.strip())


def _add_on_call_commands(commands: Any) -> None:
    why: dict[str, Any] = {"type": _reason, "metavar": "TEXT", "help": "why, for the next person"}
    span: dict[str, Any] = {"type": _duration, "metavar": "DURATION"}

    pause = _command(commands, "pause", "Start nothing disruptive anywhere.", "pause:run_pause")
    pause.add_argument("--reason", required=True, **why)
    pause.add_argument("--for", dest="duration", help="such as 2h (default: until resume)", **span)
    _command(commands, "resume", "End the pause.", "pause:run_resume")

    hold = _command(commands, "hold", "Drain a node and keep it out.", "maintenance:run_hold")
    release = _command(commands, "release", "Give a held node back.", "maintenance:run_release")
    refresh = _command(commands, "refresh", "Refresh one node now.", "maintenance:run_refresh")
    for each in (hold, release, refresh):
        each.add_argument("node", metavar="NODE")
    hold.add_argument("--reason", required=True, **why)
    hold.add_argument("--for", dest="duration", help="warn if it takes longer than this", **span)
    passes = "pass the pools' budgets, health checks, room and the pause"
    hold.add_argument("--urgent", action="store_true", help=passes)
    hold.add_argument("--wait", action="store_true", help="follow it until the node is drained")
    refresh.add_argument("--like", metavar="NODEREFRESH", help="default: the one that selects it")
    refresh.add_argument("--wait", action="store_true", help="follow it until the node is back")

    history = _command(commands, "history", "List what the suite did, and why.", "history:run")
    history.add_argument("node", nargs="?", metavar="NODE")
    history.add_argument(
        "--since", default="30d", help="such as 24h (default: all 30 days)", **span
    )


def _add_rollout_commands(commands: Any) -> None:
    report = _command(commands, "report", "Say whether every node is done.", "report:run")
    report.add_argument("name", nargs="?", metavar="NAME", help="a NodeRefresh (default: all)")
    retry = _command(commands, "retry", "Run a failed action again.", "rollout:run_retry")
    retry.add_argument("node", metavar="NODE")
    retry.add_argument("--wait", action="store_true", help="follow it until the node is back")
    skip = _command(commands, "skip", "Give a node back, and go on without it.", "rollout:run_skip")
    skip.add_argument("node", metavar="NODE")
    abort = _command(commands, "abort", "End a NodeRefresh's cycle.", "rollout:run_abort")
    abort.add_argument("name", metavar="NAME", help="a NodeRefresh")
    for each in (skip, abort):
        why = "why, for the next person"
        each.add_argument("--reason", required=True, type=_reason, metavar="TEXT", help=why)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="nodekeeper", description="Ask Nodekeeper's controllers why.")
    parser.add_argument("--version", action="version", version=f"nodekeeper {__version__}")
    _add_cluster_flags(parser, None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    demo = _command(commands, "demo", "Watch all five controllers on a local sandbox.", "demo:run")
    demo.add_argument("--keep", action="store_true", help="leave the sandbox up until Ctrl-C")
    demo.add_argument("--no-tour", action="store_true", help="only start it; implies --keep")

    status = _command(commands, "status", "Show what runs, and which nodes wait.", "status:run")
    status.add_argument("-w", "--watch", action="store_true", help="follow it until Ctrl-C")

    explain = _command(
        commands, "explain", "Say what holds a node, and the way out.", "explain:run"
    )
    explain.add_argument("node", metavar="NODE")

    plan = _command(commands, "plan", "Show what a refresh would do. Changes nothing.", "plan:run")
    source = plan.add_mutually_exclusive_group(required=True)
    source.add_argument("name", nargs="?", metavar="NAME", help="a NodeRefresh in the cluster")
    source.add_argument("-f", "--filename", metavar="FILE", help="a manifest; - for standard input")

    approve = _command(commands, "approve", "Let a cycle go on after its canaries.", "approve:run")
    approve.add_argument("name", metavar="NAME", help="a NodeRefresh")

    _command(commands, "doctor", "Find what will bite, each with its fix.", "doctor:run")

    _add_rollout_commands(commands)
    _add_on_call_commands(commands)

    migrate = _command(commands, "migrate", "Print chart values that replace another tool.", "")
    tools = migrate.add_subparsers(title="tools", metavar="TOOL", required=True)
    summary = "Read kured's DaemonSet, and change nothing. Here, -n is kured's namespace."
    kured = _command(tools, "kured", summary, "migrate.command:run_kured")
    kured.add_argument(
        "name", nargs="?", metavar="NAME", help="the DaemonSet, if there are several"
    )
    kured.add_argument(
        "-f", "--filename", metavar="FILE", help="read it from here; - for standard input"
    )

    records = _command(commands, "records", "List, back up or restore the preserved taints.", "")
    actions = records.add_subparsers(title="actions", metavar="ACTION", required=True)
    _command(actions, "list", "List the records.", "records:run_list")
    _command(actions, "export", "Write a backup to standard output.", "records:run_export")
    restore = _command(actions, "import", "Check a backup, then write it.", "records:run_import")
    restore.add_argument("filename", metavar="FILE", help="YAML or JSON; - for standard input")
    restore.add_argument("--force", action="store_true", help="overwrite records that differ")
    return parser


def main() -> None:
    flags = _parser().parse_args()
    module, _, function = flags.run.partition(":")
    try:
        import asyncio

        from nodekeeper_common import log

        log.configure("error", "text", sys.stderr)
        run = getattr(import_module(f"nodekeeper_cli.{module}"), function)
        try:
            asyncio.run(run(flags))
        except asyncio.CancelledError:  # The demo was stopped by a signal.
            sys.exit(130)
    except NodekeeperError as cause:
        print(printable(f"nodekeeper: {cause}"), file=sys.stderr)
        sys.exit(2 if isinstance(cause, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As in `nodekeeper status | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
