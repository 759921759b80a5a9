"""Captures this checkout as a release: `python -m tests.compatibility v2`."""

import asyncio
import sys

from nodekeeper_sandbox.sandbox import open_sandbox
from nodekeeper_sandbox.wipe import wipe
from tests.compatibility import names, scenes, stored

_KUBERNETES_WORDS = {"List", "False", "Unknown", "NoSchedule", "CriticalAddonsOnly", "MyApp"}
_KINDS = {"node-refresh": ("noderefresh", "nodemaintenance"), "myapp-operator": ("myapp",)}


def documented(reason):
    _, service, word = reason.split()
    sections = (names.ROOT / "docs/reference/events.md").read_text().split("\n## ")
    text = "".join(it for it in sections if it.startswith((service, "Every service")))
    text += "".join(
        (names.ROOT / f"docs/reference/{page}.md").read_text() for page in _KINDS.get(service, ())
    )
    return f"`{word}`" in text and word not in _KUBERNETES_WORDS


async def capture(release):
    (folder := stored.HERE / release).mkdir(exist_ok=True)
    async with open_sandbox() as sandbox:
        for scene in scenes.SCENES:
            await sandbox.install(scenes.VALUES)
            await sandbox.namespace("nodekeeper-jobs")
            await scene(sandbox)
            await asyncio.gather(*(replica.terminate() for replica in sandbox.replicas))
            await stored.save(sandbox, folder / f"{scene.__name__}.jsonl")
            await wipe(sandbox)
        await names.set_stage(sandbox, release)
        await sandbox.event("gpu-gone", "TaintsRestored")
        found = {*names.declared(sandbox.manifests), *filter(documented, names.reasons())}
        found |= await names.printed(sandbox) | await names.served(sandbox)
        found |= await names.answered(sandbox)
    (folder / "names.txt").write_text("".join(f"{name}\n" for name in sorted(found)))


asyncio.run(capture(sys.argv[1]))
