"""The environment variables of a Deployment's pods, except for the values in Secrets."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import MissingPermissionError

_REFERENCE = re.compile(r"\$\$|\$\(([^)]+)\)")


@dataclass
class Environment:
    values: dict[str, str] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    """For each variable whose value we can't read, where that value comes from."""
    doubts: list[str] = field(default_factory=list)
    """The sources that we can't read, and that may or may not set a variable."""

    def set(self, name: str, value: str | None, source: str = "") -> None:
        self.values.pop(name, None)
        self.unread.pop(name, None)
        if value is None:
            self.unread[name] = source
        else:
            self.values[name] = value

    def set_expanded(self, name: str, text: str) -> None:
        """As in the kubelet, `$(NAME)` is an earlier variable, and `$$` is a dollar sign."""
        if hidden := [
            self.unread[each] for each in _REFERENCE.findall(text) if each in self.unread
        ]:
            self.set(name, None, hidden[0])
        else:
            known = self.values.get
            self.set(name, _REFERENCE.sub(lambda at: known(at[1], at[0]) if at[1] else "$", text))


async def read_environment(client: Client, deployment: Json, service: str) -> Environment:
    namespace = deployment["metadata"]["namespace"]
    containers = deployment["spec"]["template"]["spec"]["containers"]
    container = next((each for each in containers if each["name"] == service), containers[0])
    config_map = partial(config_map_in_cluster, client, namespace)
    return await environment_of(container, namespace, config_map)


async def config_map_in_cluster(client: Client, namespace: str, name: str) -> dict[str, str] | None:
    try:
        found = await client.find(resources.CONFIG_MAPS, name, namespace=namespace)
    except MissingPermissionError:
        return None
    return dict((found or {}).get("data", {}))


async def environment_of(
    container: Json, namespace: str, config_map: Callable[[str], Awaitable[dict[str, str] | None]]
) -> Environment:
    """`config_map` gives the data of the ConfigMap with that name, or None if it can't be read."""
    env = Environment()
    for source in container.get("envFrom", ()):
        if reference := source.get("secretRef"):
            env.doubts.append(f"the Secret {reference['name']}")
        elif (data := await config_map(source["configMapRef"]["name"])) is None:
            env.doubts.append(f"the ConfigMap {source['configMapRef']['name']}")
        else:
            env.values |= {source.get("prefix", "") + key: text for key, text in data.items()}
    for variable in container.get("env", ()):
        name = variable["name"]
        match variable.get("valueFrom"):
            case None:
                env.set_expanded(name, variable.get("value", ""))
            case {"configMapKeyRef": reference}:
                data = await config_map(reference["name"])
                if data is None or reference["key"] in data:
                    value = data[reference["key"]] if data else None
                    env.set(name, value, f"the ConfigMap {reference['name']}")
            case {"secretKeyRef": reference}:
                env.set(name, None, f"the Secret {reference['name']}")
                env.doubts += [env.unread[name]] if reference.get("optional") else []
            case {"fieldRef": {"fieldPath": "metadata.namespace"}}:
                env.set(name, namespace)
            case _:
                env.set(name, None, "the pod")
    return env
