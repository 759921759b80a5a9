"""The controller's own pod, and who could take over before its node is rebooted or deleted."""

from node_refresh.resources.pods import PODS, Pod
from node_refresh.settings import Settings
from nodekeeper_common.api.client import Client

_NAMING_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/instance")


class OwnPod:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._pod: Pod | None = None

    @property
    def node(self) -> str | None:
        """None until `locate` has found the pod, and outside a cluster."""
        return self._pod.node if self._pod else None

    async def locate(self) -> str | None:
        if not self._pod:
            name, namespace = self._settings.pod_name, self._settings.pod_namespace
            self._pod = await self._client.find(PODS, name, namespace=namespace)
        return self.node

    async def standby(self) -> Pod | None:
        if not (own := self._pod) or not self._settings.leader_elect:
            return None
        pods = await self._client.list(PODS, namespace=own.namespace)
        fit = (pod for pod in pods if pod.ready and not pod.terminating and pod.node != own.node)
        return next((pod for pod in fit if _are_siblings(own, pod)), None)


def _are_siblings(own: Pod, other: Pod) -> bool:
    # During an upgrade they belong to two ReplicaSets, and differ in their version labels.
    naming = {key: own.labels[key] for key in _NAMING_LABELS if key in own.labels}
    shared = naming or {key: own.labels[key] for key in own.labels.keys() - {"pod-template-hash"}}
    if shared:
        return shared.items() <= other.labels.items()
    return own.owner is not None and own.owner == other.owner
