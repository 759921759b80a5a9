"""Asks the API server whether each controller's account may do what it needs to."""

import asyncio
from typing import Any

from nodekeeper_cli.installation import Controller
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.permissions import Account, Permission, refused_verbs
from nodekeeper_common.service.diagnosis import Finding


async def check(client: Client, controller: Controller[Any]) -> list[Finding]:
    if controller.deployment is None:
        return []
    pod = controller.deployment["spec"]["template"]["spec"]
    account = Account(controller.namespace or "", pod.get("serviceAccountName", "default"))

    async def examine(needed: Permission) -> Finding | None:
        if not (verbs := await refused_verbs(client, needed, account)):
            return None
        what = "/".join(filter(None, [needed.resource.plural, needed.subresource]))
        where = f" in {needed.namespace}" if needed.namespace else ""
        return Finding(
            subject=f"ServiceAccount {account.namespace}/{account.name}",
            problem=f"It may not {', '.join(verbs)} {what}{where}.",
            fix="Apply the chart again, which restores its roles.",
        )

    needs = controller.diagnosis.all_permissions(controller.settings)
    return [finding for finding in await asyncio.gather(*map(examine, needs)) if finding]
