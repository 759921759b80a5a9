"""The command line that every service offers."""

import argparse
import asyncio
import os
import signal
import sys
import textwrap
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NoReturn, TypeVar

import uvloop

from nodekeeper_common import __version__, log
from nodekeeper_common.api.client import connect
from nodekeeper_common.errors import NodekeeperError, UsageError
from nodekeeper_common.service import chart_objects
from nodekeeper_common.service.address import Address
from nodekeeper_common.service.cleanup import Cleanup, wait_until_stopped
from nodekeeper_common.service.host import Host
from nodekeeper_common.service.settings import CommonSettings, NodeSettings
from nodekeeper_common.text import listing, printable

S = TypeVar("S", bound=CommonSettings)


@dataclass(frozen=True)
class AddressFlag:
    name: str
    default: str
    meaning: str


@dataclass(frozen=True)
class Mode(Generic[S]):
    """A subcommand that runs a different set of the service's parts."""

    name: str
    summary: str
    build: Callable[[Host, S], None]


@dataclass(frozen=True)
class Tool:
    """A subcommand that needs neither settings nor a cluster."""

    name: str
    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], None]


@dataclass(frozen=True, kw_only=True)
class Service(Generic[S]):
    name: str
    summary: str
    settings: type[S]
    build: Callable[[Host, S], None]
    cleanup: Callable[[Cleanup, S], Awaitable[None]]
    metrics_addr: str = ":8080"
    addresses: Sequence[AddressFlag] = ()
    modes: Sequence[Mode[S]] = ()
    tools: Sequence[Tool] = ()

    def main(self) -> None:
        flags = self._parser().parse_args()
        try:
            flags.run(flags)
        except NodekeeperError as cause:
            print(printable(f"{self.name}: {cause}"), file=sys.stderr)
            sys.exit(2 if isinstance(cause, UsageError) else 1)
        except KeyboardInterrupt:
            sys.exit(130)

    def _start(
        self,
        job: Callable[[argparse.Namespace, S], Coroutine[None, None, None]],
        flags: argparse.Namespace,
    ) -> None:
        settings = self.settings.from_env(os.environ)
        log.configure(settings.log_level, settings.log_format)
        uvloop.run(job(flags, settings))

    async def _host(
        self, build: Callable[[Host, S], None], flags: argparse.Namespace, settings: S
    ) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        with log.never_blocking():
            async with connect(self.name, flags.kubeconfig) as client:
                host = Host(self.name, client, settings, flags)
                build(host, settings)
                log.info("starting", service=self.name, version=__version__)
                await host.run(flags.metrics_addr, stop)
            log.info("stopped")

    async def _clean_up(self, flags: argparse.Namespace, settings: S) -> None:
        async with connect(self.name, flags.kubeconfig) as client:
            if flags.after_pods:
                await wait_until_stopped(client, settings.pod_namespace, flags.after_pods)
            cleanup = Cleanup(client, isinstance(settings, NodeSettings) and settings.dry_run)
            await self.cleanup(cleanup, settings)
            for each in flags.delete:
                write = partial(chart_objects.delete, client, each)
                await cleanup.change("delete", write, what=each.kind, name=each.name)
        if cleanup.failures:
            raise NodekeeperError(f"could not clean up {listing(cleanup.failures)}; run it again")
        log.info("cleanup finished")

    def _parser(self) -> argparse.ArgumentParser:
        parser = _Parser(
            prog=self.name,
            description=self.summary,
            epilog=self._settings_help(),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.set_defaults(run=partial(self._start, partial(self._host, self.build)))
        self._add_flags(parser, with_defaults=True)
        commands = parser.add_subparsers(title="commands", metavar="[COMMAND]")

        def command(name: str, summary: str, run: object) -> argparse.ArgumentParser:
            subparser = commands.add_parser(name, help=summary, description=summary)
            subparser.set_defaults(run=run)
            # A subcommand's flags have no defaults, which would overwrite a flag given before it.
            self._add_flags(subparser, with_defaults=False)
            return subparser

        cleanup = command(
            "cleanup",
            "Remove the finalizers and cordons that this service holds, and list what it leaves.",
            partial(self._start, self._clean_up),
        )
        cleanup.add_argument(
            "--after-pods",
            metavar="SELECTOR",
            help="first wait until no pod with these labels runs in POD_NAMESPACE",
        )
        chart_objects.add_delete_flag(cleanup)
        for mode in self.modes:
            command(mode.name, mode.summary, partial(self._start, partial(self._host, mode.build)))
        for tool in self.tools:
            tool.add_arguments(command(tool.name, tool.summary, tool.run))
        return parser

    def _add_flags(self, parser: argparse.ArgumentParser, *, with_defaults: bool) -> None:
        parser.add_argument("--version", action="version", version=f"{self.name} {__version__}")
        parser.add_argument(
            "--kubeconfig",
            metavar="FILE",
            default=None if with_defaults else argparse.SUPPRESS,
            help="default: KUBECONFIG, else the in-cluster account, else ~/.kube/config",
        )
        probes = AddressFlag("--metrics-addr", self.metrics_addr, "probes and metrics")
        for flag in (probes, *self.addresses):
            parser.add_argument(
                flag.name,
                metavar="HOST:PORT",
                type=_address,
                default=flag.default if with_defaults else argparse.SUPPRESS,
                help=f"where to serve {flag.meaning} (default {flag.default})",
            )

    def _settings_help(self) -> str:
        lines = ["settings (environment variables):"]
        for each in self.settings.describe():
            lines.append(f"  {each.name}={each.default}")
            meaning = textwrap.fill(each.meaning.replace("`", ""), width=74)
            lines.append(textwrap.indent(meaning, " " * 6))
        return "\n".join(lines)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, printable(f"{self.prog}: {message} (see --help)") + "\n")


def _address(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as cause:
        raise argparse.ArgumentTypeError(str(cause)) from None
