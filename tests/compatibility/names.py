"""The public names of the code in this checkout, each as one line of text."""

import argparse
import ast
import asyncio
import json
import re
from functools import partial
from importlib import import_module
from pathlib import Path

from nodekeeper_cli.main import _parser
from nodekeeper_common import SERVICES
from nodekeeper_sandbox import chart, objects
from tests.compatibility import scenes, stored

ROOT = Path(__file__).parents[2]
_ROUTES = ("/healthz", "/readyz", "/metrics", "/health", "/ready")
# Python's and the process's own metrics belong to prometheus_client.
_NOT_OURS = ("python_", "process_")
_COMMANDS = ("status", "explain b", "plan workers", "doctor", "records list", "records export")

_ON_CALL = (
    "pause --reason fire",
    "hold a --reason disk",
    "status",
    "history",
    "release a",
    "resume",
)


def declared(manifests):
    """Flags, settings, chart values, and the fields of the CRDs in the rendered chart."""
    yield from _flags(_parser(), "nodekeeper")
    yield from _schema("value ", json.loads((chart.PATH / "values.schema.json").read_text()))
    for service in SERVICES:
        main = import_module(f"{service.replace('-', '_')}.main").SERVICE
        yield from _flags(main._parser(), service)
        for each in main.settings.describe():
            yield from (f"setting {service} {name}" for name in (each.name, *each.aliases))
        schema = json.loads((chart.PATH / f"charts/{service}/values.schema.json").read_text())
        yield from _schema(f"value {service}.", schema)
    for spec in (each["spec"] for each in manifests if each["kind"] == "CustomResourceDefinition"):
        for version in spec["versions"]:
            where = f"field {spec['group']}/{version['name']} {spec['names']['kind']} "
            yield from _schema(where, version["schema"]["openAPIV3Schema"])


def reasons():
    """Every word in a service's code that could be the reason of an Event or a condition."""
    for service in SERVICES:
        folders = (ROOT / "services" / service / service.replace("-", "_"), ROOT / "libs/common")
        for path in (path for folder in folders for path in folder.rglob("*.py")):
            for node in () if "tests" in path.parts else ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Constant) and re.fullmatch(
                    r"[A-Z][a-z]\w+", str(node.value)
                ):
                    yield f"reason {service} {node.value}"


async def set_stage(sandbox, release):
    """A cluster in which every service has something to show."""
    await sandbox.install(scenes.VALUES)
    for scene in ("records", "mid_drain", "gate", "my_app"):
        await stored.load(sandbox, release, scene)
    for service in ("node-refresh", "taint-preserver"):
        await sandbox.declare(service)
    await sandbox.kubelets.nodes["gpu-here"].die()
    await sandbox.apply(objects.bare_pod("precious", nodeName="c"))
    await sandbox.apply(objects.deployment("api", nodeName="c"))
    await sandbox.kubelets.add("gpu-gone")
    await sandbox.kubelets.add("new", taints=[scenes.STARTUP], labels={"n": "1"}, ready=False)
    await asyncio.gather(*(sandbox.start(service) for service in SERVICES))
    await sandbox.apply(objects.node_refresh("typo", {"pool": "none"}))


async def served(sandbox):
    """Routes, and metrics with their labels."""
    found = set()
    for replica in sandbox.replicas:
        for route in _ROUTES:
            if (await replica.get(route))[0] == 200:
                found.add(f"route {replica.service} {route}")
        text = (await replica.get("/metrics"))[1]
        names = re.findall(r"(?m)^# TYPE (\S+)", text)
        names += [f"{each.name} {key}" for each in await replica.samples() for key in each.labels]
        found |= {f"metric {replica.service} {it}" for it in names if not it.startswith(_NOT_OURS)}
    return found


async def printed(sandbox):
    """The fields of `nodekeeper -o json`."""
    run = partial(scenes.nodekeeper, sandbox)
    outputs = dict(zip(_COMMANDS, await asyncio.gather(*map(run, _COMMANDS)), strict=True))
    outputs["records import -"] = await run("records import - --force", outputs["records export"])
    return {
        name
        for command, text in outputs.items()
        for name in _fields(f"json {command}: ", json.loads(text))
    }


async def answered(sandbox):
    """The same for the commands of the person on call."""
    found = set()
    for command in _ON_CALL:
        answer = json.loads(await scenes.nodekeeper(sandbox, command))
        found.update(_fields(f"answer {command.split()[0]}: ", answer))
    return found


def _flags(parser, command):
    for action in parser._actions:
        yield from (f"flag {command} {flag}" for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from _flags(subparser, f"{command} {name}")


def _schema(prefix, schema):
    schema = schema.get("items", schema)
    for key, inner in schema.get("properties", {}).items():
        yield prefix + key
        yield from _schema(f"{prefix}{key}.", inner)


def _fields(prefix, value):
    if isinstance(value, list):
        for each in value:
            yield from _fields(prefix, each)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield prefix + key
            yield from _fields(f"{prefix}{key}.", inner)
