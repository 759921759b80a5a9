"""`nodekeeper demo`: the five real services on a sandbox, and stories about them."""

import asyncio
import signal
import time
from argparse import Namespace

from nodekeeper_cli import terminal
from nodekeeper_cli.stories import NODE_GRACE_SECONDS, SETTINGS, TOUR, Stage
from nodekeeper_common import SERVICES
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_sandbox.sandbox import Sandbox, open_sandbox
from nodekeeper_sandbox.waiting import eventually


async def run(flags: Namespace) -> None:
    _stop_on_signals()
    started = time.monotonic()

    def say(text: str) -> None:
        clock = terminal.plain(f"{time.monotonic() - started:5.0f}s  ", "dim")
        terminal.console.print(clock + terminal.plain(text))

    terminal.say("Starting etcd and a Kubernetes control plane on loopback", "bold")
    async with open_sandbox(SETTINGS, node_grace_seconds=NODE_GRACE_SECONDS) as sandbox:
        say("The control plane is up, with the chart's CRDs and RBAC")
        for replica in await asyncio.gather(*map(sandbox.start, SERVICES)):
            await sandbox.declare(replica.service)
            await eventually(replica.leads, f"{replica.service} to lead")
        say("The five services run, each under its own ServiceAccount")

        stage = Stage(sandbox, sandbox.kubelets, say)
        if flags.no_tour:
            for number in (1, 2, 3):  # With the label that examples/node-refresh selects.
                await sandbox.kubelets.add(f"worker-{number}", labels={"llm-plan": "free"})
        else:
            await _tour(sandbox, stage)
        if flags.keep or flags.no_tour:
            terminal.say("The sandbox stays up until Ctrl-C. In another terminal:", "bold")
            terminal.say(f"  export KUBECONFIG={sandbox.plane.kubeconfig}")
            terminal.say(f'  export PATH="{sandbox.plane.binaries}:$PATH"')
            terminal.say("  kubectl get nodes")
            terminal.say(f"The logs are in {sandbox.plane.folder}")
            await asyncio.Event().wait()


def _stop_on_signals() -> None:
    """Whichever way the demo is stopped, it stops what it started.

    A script's background job inherits SIGINT as ignored, so Python's own handling won't do.
    """
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        numbers.append(signal.SIGHUP)
    if demo := asyncio.current_task():
        for number in numbers:
            asyncio.get_running_loop().add_signal_handler(number, demo.cancel)


async def _tour(sandbox: Sandbox, stage: Stage) -> None:
    for number, (service, (title, tell)) in enumerate(TOUR, start=1):
        terminal.console.print()
        terminal.say(f"{number}. {title} ({service})", "bold")
        try:
            await tell(stage)
        except NodekeeperError as cause:
            replica = next(each for each in sandbox.replicas if each.service == service)
            for line in replica.output().splitlines()[-10:]:
                terminal.say(line, "dim")
            raise NodekeeperError(f"story {number} did not happen: {cause}") from None
    terminal.console.print()
    terminal.say("All six happened.", "bold green")
