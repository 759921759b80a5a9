"""Finds out why a pod is waiting, in cases where the kubelet says so only in an Event.

This is how we learn of a missing Secret without the right to read Secrets. We poll only while a pod
waits, because a watch would make the API server filter every Event of the cluster for us.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from myapp_operator.resources.pods import LONGEST_TROUBLE, TroubledPod
from nodekeeper_common import log
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.resources import EVENTS
from nodekeeper_common.errors import ApiError

_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=2), timedelta(minutes=1)


@dataclass(slots=True)
class PodEvents:
    """The kubelet's Events about the waiting pods of one MyApp."""

    next_look: datetime | None = None
    _pause: timedelta = _FIRST_PAUSE
    _messages: dict[tuple[str, str], str] = field(default_factory=dict)
    """Each message, by the pod's UID and the Event's reason.

    It is empty until there is an Event.
    """

    async def follow(self, client: Client, pods: Collection[TroubledPod], now: datetime) -> None:
        waiting = {(pod.uid, pod.see_event): pod.namespace for pod in pods if pod.see_event}
        if not waiting:
            self.next_look = None
        elif not self.next_look or waiting.keys() - self._messages.keys():
            # Wait a moment before the first poll, because most pods start without any trouble.
            self._pause = _FIRST_PAUSE
            self.next_look = min(self.next_look or now + self._pause, now + self._pause)
        self._messages = {key: self._messages.get(key, "") for key in waiting}
        if self.next_look and not now < self.next_look <= now + _LONGEST_PAUSE:
            for reason, namespace in {(key[1], where) for key, where in waiting.items()}:
                await self._look(client, reason, namespace)
            self._pause = min(self._pause * 2, _LONGEST_PAUSE)
            self.next_look = now + self._pause

    def added_to(self, pods: Collection[TroubledPod]) -> list[TroubledPod]:
        """The pods that are known to be failing, with the message of their Event added."""
        found = []
        for pod in pods:
            if message := self._messages.get((pod.uid, pod.see_event)):
                trouble = f"{pod.trouble}: {message}"[:LONGEST_TROUBLE]
                found.append(replace(pod, reason=pod.reason or pod.see_event, trouble=trouble))
            elif pod.reason:
                found.append(pod)
        return found

    async def _look(self, client: Client, reason: str, namespace: str) -> None:
        try:
            events = await client.list(EVENTS, namespace=namespace, fields=f"reason={reason}")
        # The Events only improve a message, so a failure here must not stop the reconcile.
        except ApiError as cause:
            log.warning("cannot read Events", namespace=namespace, error=str(cause))
            return
        for event in sorted(events, key=lambda each: each.get("lastTimestamp") or ""):
            if (key := (event["involvedObject"].get("uid"), reason)) in self._messages:
                self._messages[key] = event.get("message", "")
