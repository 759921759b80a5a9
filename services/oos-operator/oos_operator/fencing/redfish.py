"""One machine's power, through its BMC."""

import base64
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from uuid import UUID

import msgspec
from msgspec import Struct
from yarl import URL

from nodekeeper_common.nodes.node import Node
from nodekeeper_common.outbound.server import Answer, OutboundError, Server
from oos_operator.fencing.progress import Progress
from oos_operator.resources.bmcs import Bmc

_MOST_REDIRECTS = 3
# An identity check stays valid this long, and a BMC gets this long to carry out a reset.
_TIMEOUT_SECONDS = 30
# Firmware reports these when nobody has set a UUID, so they identify no machine.
_PLACEHOLDERS = {UUID(int=0), UUID(int=2**128 - 1), UUID("03000200-0400-0500-0006-000700080009")}


class _Link(Struct):
    path: str = msgspec.field(name="@odata.id")


class _Action(Struct):
    target: str = ""


class _Actions(Struct):
    reset: _Action | None = msgspec.field(default=None, name="#ComputerSystem.Reset")


class _Document(Struct, rename="pascal"):
    """The service's root, its collection of systems, or one system."""

    systems: _Link | None = None
    members: list[_Link] | None = None
    uuid: str | None = msgspec.field(default=None, name="UUID")
    power_state: str | None = None
    actions: _Actions | None = None


@dataclass(frozen=True)
class System:
    power_state: str
    reset: URL


@dataclass(frozen=True, kw_only=True)
class _BmcServer(Server):
    bmc: Bmc = field(repr=False)

    @property
    def ca_setting(self) -> str:
        return "caFile"

    def headers(self) -> dict[str, str]:
        headers = super().headers() | {"Accept": "application/json", "OData-Version": "4.0"}
        if self.bmc.username:
            pair = f"{self.bmc.username}:{self.bmc.password}".encode()
            headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        return headers

    def trust(self) -> ssl.SSLContext | bool:
        # The caFile from `defaults` is not read for an entry that doesn't verify TLS.
        verified = URL(self.url).scheme == "https" and not self.bmc.insecure_skip_verify
        return verified and super().trust()


class Redfish:
    """Raises OutboundError, which never quotes the BMC or the credentials."""

    def __init__(self, bmc: Bmc, timeout_seconds: float) -> None:
        self.bmc = bmc
        self._server = _BmcServer(
            "its BMC", "FENCE", bmc.address, None, bmc.ca_file, timeout_seconds, bmc=bmc
        )
        self._checked: tuple[System, float] | None = None
        self._asked_at: dict[str, float] = {}

    async def read(self, node: Node) -> System:
        """Read the node's system, and check its UUID: another machine's power proves nothing."""
        url = self._resolve(self.bmc.address)
        url, document = await self._get(url if url.path != "/" else url.with_path("/redfish/v1/"))
        if document.systems:
            url, document = await self._get(self._resolve(document.systems.path, url))
        if document.members is not None:
            if (count := len(document.members)) != 1:
                raise OutboundError(f"its BMC has {count} systems: give the address of one")
            url, document = await self._get(self._resolve(document.members[0].path, url))
        if not (document.uuid or document.power_state or document.actions):
            raise OutboundError("its BMC shows no system there: check its address")
        _check_identity(node, document.uuid or "")
        reset = document.actions and document.actions.reset
        if not (document.power_state and reset and reset.target):
            raise OutboundError("its BMC shows no PowerState, or offers no ComputerSystem.Reset")
        return System(document.power_state, self._resolve(reset.target, url))

    async def power_off(self, node: Node) -> Progress:
        """One call either reads or sends, so that the guards are asked again before the reset."""
        checked, self._checked = self._checked, None
        if checked and time.monotonic() < checked[1] + _TIMEOUT_SECONDS:
            await self._reset(node, checked[0], "ForceOff", needless_in={"Off", "PoweringOff"})
            return Progress.PENDING
        system = await self.read(node)
        if system.power_state == "Off":
            return Progress.OFF
        if self._is_under_way("ForceOff"):
            return Progress.PENDING
        self._checked = system, time.monotonic()
        return Progress.CHECKED

    async def power_on(self, node: Node) -> bool:
        """Returns whether the machine is on. If it is not, its BMC has accepted the request."""
        on = {"On", "PoweringOn"}
        if (system := await self.read(node)).power_state in on:
            return True
        if not self._is_under_way("On"):
            await self._reset(node, system, "On", needless_in=on)
        return False

    def _is_under_way(self, how: str) -> bool:
        """Raises once if the request has had no effect in time. The next step sends it again."""
        if how not in self._asked_at:
            return False
        if time.monotonic() < self._asked_at[how] + _TIMEOUT_SECONDS:
            return True
        del self._asked_at[how]
        raise OutboundError(f"its BMC took the request {how}, but has not carried it out")

    async def _reset(self, node: Node, system: System, how: str, *, needless_in: set[str]) -> None:
        answer = await self._send("POST", system.reset, {"ResetType": how})
        # Some BMCs answer 400 or 409 if the machine is in the requested state already.
        if not (answer.status in {400, 409} and (await self.read(node)).power_state in needless_in):
            _expect_success(answer, f" to {how}")
        self._asked_at[how] = time.monotonic()

    async def _get(self, url: URL) -> tuple[URL, _Document]:
        answer = await self._send("GET", url)
        for _ in range(_MOST_REDIRECTS):
            if 300 <= answer.status < 400 and answer.location:
                url = self._resolve(answer.location, url)
                answer = await self._send("GET", url)
        _expect_success(answer)
        try:
            return url, msgspec.json.decode(answer.body, type=_Document)
        except (ValueError, RecursionError):
            raise OutboundError("its BMC's answer is not Redfish: check its address") from None

    async def _send(self, method: str, url: URL, body: object = None) -> Answer:
        return await replace(self._server, url=str(url)).request(method, json=body)

    def _resolve(self, link: str, base: URL | None = None) -> URL:
        """Every request carries the password, so no link may lead to another host."""
        with suppress(ValueError):
            home = URL(self.bmc.address)
            url = (base or home).join(URL(link))
            same = (url.scheme, url.host, url.port) == (home.scheme, home.host, home.port)
            if same and url.user is None and url.password is None:
                return url
        raise OutboundError("its BMC points to another address, which is not followed")


def _expect_success(answer: Answer, to: str = "") -> None:
    if not 200 <= answer.status < 300:
        hint = {
            401: ": check its username and password",
            403: ": check the rights of its user",
            404: ": check its address",
        }.get(answer.status, "")
        raise OutboundError(f"its BMC answered {answer.status}{to}{hint}")


def _check_identity(node: Node, reported: str) -> None:
    ours, theirs = _uuid(node.system_uuid), _uuid(reported)
    if ours is None:
        raise OutboundError("the Node has no systemUUID of its own, so its BMC can't be matched")
    if theirs is None:
        lack = "a UUID that is not set or not unique" if reported.strip() else "no UUID"
        raise OutboundError(
            f"its BMC's system reports {lack}, so it can't be matched to the Node: set the UUID "
            "in the firmware, or take the node out of the file and fence it through FENCE_URL"
        )
    # Firmware disagrees on the byte order of the first three groups.
    if ours.bytes not in {theirs.bytes, theirs.bytes_le}:
        raise OutboundError(
            f"its BMC's system has the UUID {theirs}, but the Node's systemUUID is {ours}, "
            "so nothing is sent: check its address"
        )


def _uuid(text: str) -> UUID | None:
    try:
        uuid = UUID(text.strip())
    except ValueError:
        return None
    return None if _PLACEHOLDERS & {uuid, UUID(bytes=uuid.bytes_le)} else uuid
