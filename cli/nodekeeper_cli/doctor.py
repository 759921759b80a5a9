"""`nodekeeper doctor`: what will bite, each with its fix."""

import asyncio
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import msgspec

from nodekeeper_cli import competing_tools, permissions, terminal
from nodekeeper_cli.installation import Controller, open_installation
from nodekeeper_common.errors import MissingPermissionError, NodekeeperError
from nodekeeper_common.service.diagnosis import Cluster, Finding, Note


async def run(flags: Namespace) -> None:
    async with open_installation(flags) as installation:
        with terminal.progress("Examining the cluster"):
            controllers, cluster = await installation.look()
            others = await competing_tools.find(cluster.client)
            results = await asyncio.gather(
                *(_examine(each, cluster, others) for each in controllers.all)
            )
    findings, notes = list[tuple[str, Finding]](), list[tuple[str, Finding]]()
    for each, found in zip(controllers.all, results, strict=True):
        findings += [(each.name, one) for one in found if not isinstance(one, Note)]
        if each.deployment or each.running:
            notes += [(each.name, one) for one in found if isinstance(one, Note)]
    if not any(each.deployment or each.running for each in controllers.all):
        findings.insert(0, ("nodekeeper", _not_installed(flags.namespace)))
    if flags.output == "json":
        terminal.print_json({"findings": _as_json(findings), "notes": _as_json(notes)})
    else:
        for each in controllers.all:
            if each.deployment is None or each.unknown or each.doubts:
                terminal.say(f"{each.name}: {each.note}", "dim")
        for name, note in notes:
            terminal.say(f"{name}: note: {note.problem}", "yellow")
            terminal.say(f"  Fix: {note.fix}")
        for name, finding in findings:
            terminal.say(f"{name}: {finding.subject}", "bold yellow")
            terminal.say(f"  {finding.problem}")
            terminal.say(f"  Fix: {finding.fix}")
        if not findings:
            terminal.say("Nothing found.", "green")
    if findings:
        raise NodekeeperError(f"{len(findings)} finding{'s' * (len(findings) > 1)}")


def _as_json(findings: list[tuple[str, Finding]]) -> list[dict[str, str]]:
    return [{"controller": name} | msgspec.to_builtins(each) for name, each in findings]


def _not_installed(namespace: str | None) -> Finding:
    where = f"the namespace {namespace}" if namespace else "this cluster"
    return Finding(
        subject="not installed",
        problem=f"No controller has a Deployment in {where}, and none leads.",
        fix="Install the chart, or check --context and -n.",
    )


async def _examine(
    controller: Controller[Any], cluster: Cluster, others: dict[str, list[Finding]]
) -> list[Finding]:
    findings = list(_deployment_findings(controller))
    if controller.deployment or controller.running:
        findings += others.get(controller.name, [])
    checks = (
        controller.checkup(cluster),
        permissions.check(cluster.client, controller),
    )
    for outcome in await asyncio.gather(*checks, return_exceptions=True):
        if isinstance(outcome, MissingPermissionError):
            fix = "Run doctor as a cluster administrator."
            findings.append(Finding(subject="a check was not made", problem=str(outcome), fix=fix))
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            findings += outcome
    return findings


def _deployment_findings(controller: Controller[Any]) -> Iterator[Finding]:
    subject = f"Deployment {controller.namespace}/{controller.name}"
    if controller.bad_setting:
        fix = f"Correct it under {controller.name}.config in the chart's values."
        yield Finding(subject=subject, problem=controller.bad_setting, fix=fix)
    elif controller.deployment and not controller.running:
        yield Finding(
            subject=subject,
            problem=f"No replica leads ({controller.ready_replicas}/{controller.replicas} ready).",
            fix=f"See why: kubectl -n {controller.namespace} logs deployment/{controller.name}",
        )
