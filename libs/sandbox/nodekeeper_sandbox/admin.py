"""What an administrator does to a cluster, whether it is the sandbox or a real one."""

from contextlib import suppress

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client, Patch
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import ConflictError, NotFoundError
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.waiting import eventually


class Admin:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def apply(self, manifest: Json, namespace: str = "default") -> Json:
        """Server-side apply. `namespace` is for a manifest that names none."""
        metadata = manifest["metadata"]
        return await self.client.patch(
            chart.resource_of(manifest),
            metadata["name"],
            manifest,
            namespace=metadata.get("namespace", namespace),
            how=Patch.APPLY,
        )

    async def read(self, manifest: Json) -> Json | None:
        """The object as it is now, or None."""
        metadata = manifest["metadata"]
        namespace = metadata.get("namespace", "default")
        return await self.client.find(
            chart.resource_of(manifest), metadata["name"], namespace=namespace
        )

    async def delete(self, manifest: Json) -> None:
        metadata = manifest["metadata"]
        namespace = metadata.get("namespace", "default")
        with suppress(NotFoundError):
            await self.client.delete(
                chart.resource_of(manifest), metadata["name"], namespace=namespace
            )

    async def namespace(self, name: str) -> str:
        """Create a namespace and its default service account, so that it accepts pods at once."""
        await self.apply(objects.manifest("v1", "Namespace", name))
        with suppress(ConflictError):
            await self.client.create(
                resources.SERVICE_ACCOUNTS, {"metadata": {"name": "default"}}, namespace=name
            )
        return name

    async def events(self, about: str, reason: str = "") -> list[Json]:
        """The Events about objects of this name."""
        fields = f"involvedObject.name={about}" + (f",reason={reason}" if reason else "")
        return await self.client.list(resources.EVENTS, fields=fields)

    async def event(self, about: str, reason: str, saying: str = "", *, within: float = 60) -> Json:
        """Wait for an Event whose message contains `saying`."""

        async def recorded() -> Json:
            events = await self.events(about, reason)
            matching = [event for event in events if saying in event["message"]]
            assert matching, [event["message"] for event in events]
            return matching[-1]

        return await eventually(recorded, f"the Event {reason} about {about}", within=within)
