"""The Python baseline: the least that a kopf operator needs to lift the startup taint."""

from typing import Any

import kopf

KEY = "node.vanstee.github.io/daemonset-not-ready"


@kopf.on.login()
def log_in(**context: Any) -> Any:
    return kopf.login_with_kubeconfig(**context)


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False


@kopf.on.event("nodes")
async def lift(spec: Any, patch: Any, **_: Any) -> None:
    taints = spec.get("taints", [])
    if any(taint["key"] == KEY for taint in taints):
        patch.spec["taints"] = [taint for taint in taints if taint["key"] != KEY]
