"""The file of BMCs, and what is said to a BMC, whatever it answers."""

import asyncio
import ssl
from contextvars import copy_context
from functools import partial
from pathlib import Path
from uuid import UUID

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from nodekeeper_common.api.client import write_guard
from nodekeeper_common.errors import NotLeaderError, UsageError
from nodekeeper_common.outbound.server import OutboundError
from oos_operator.fencing.bmc_file import BmcFile
from oos_operator.fencing.redfish import Redfish
from oos_operator.resources.bmcs import Bmc, BmcFileError, parse
from oos_operator_bmcs import PASSWORD, SYSTEMS, USER, Machine, emulator, scripted_bmc
from oos_operator_builders import a_node
from oos_operator_fences import self_signed

OURS = "4c4c4544-0042-3510-8054-b7c04f393532"
NODE = a_node(system_uuid=OURS)
RESET = f"{SYSTEMS}/1/its-own-reset"


def redfish(address, password=PASSWORD, **more):
    return Redfish(Bmc(address=address, username=USER, password=password, **more), 5)


async def steps(client, count, node=NODE):
    return [await client.power_off(node) for _ in range(count)]


def test_an_entry_overrides_the_defaults_and_every_value_is_text():
    assert parse(b"""
defaults: {username: fence, password: 0123, caFile: /etc/bmc/ca.crt}
nodes:
  worker-7: {address: "https://bmc-7.example.com/redfish/v1/Systems/1"}
  8: {address: "http://[::1]:8000", password: no, caFile: "", insecureSkipVerify: true}
""") == {
        "worker-7": Bmc(
            address="https://bmc-7.example.com/redfish/v1/Systems/1",
            username="fence",
            password="0123",
            ca_file=Path("/etc/bmc/ca.crt"),
        ),
        "8": Bmc(
            address="http://[::1]:8000", username="fence", password="no", insecure_skip_verify=True
        ),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_quotes_aliases_and_windows_line_ends_leave_a_password_whole(encoding):
    text = """
defaults:
  username: fence
  password: &shared pass#word  # A comment.
nodes:
  a: {address: "http://a", password: "!x &y #z"}
  b: {address: "http://b", password: *shared}
"""
    bmcs = parse(text.replace("\n", "\r\n").encode(encoding))
    assert [bmc.password for bmc in bmcs.values()] == ["!x &y #z", "pass#word"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "no `nodes`"),
        ("nodes: [hush]", "line 1: a mapping"),
        ("nodes:\n  a: {password: hush", "line 2 is not valid YAML"),
        ("nodes:\n  a: {password: *hush}", "line 2 is not valid YAML"),
        ("nodes:\n  a: {password: x,hush}", "line 2: an unknown key"),
        ("nodes:\n  a: {adress: hush}", "unknown key: use `address`$"),
        ("defaults: {address: 'http://hush'}\nnodes:", "line 1: an unknown key"),
        ("nodes:\n  a: {address: 'https://me:hush@h'}", "without user or password"),
        ("nodes:\n  a: {address: hush}", "give an `address`"),
        ("nodes:\n  a: {address: 'http://h', password: hush}", "no `username`"),
        ("nodes:\n  a: {address: 'http://h', username: 'a:hush'}", "colon"),
        ("nodes:\n  a: {address: 'http://h', password: [hush]}", "one line"),
        ("nodes:\n  a: {address: 'http://h', insecureSkipVerify: hush}", "true or false"),
        ("nodes:\n  a: {address: 'http://h'}", "line 2: .* no `password`"),
        ("nodes:\n  a: {address: 'http://h', username: u}", "line 2: .* no `password`"),
        (
            "defaults: {username: u, password: #hush}\nnodes:\n  a:\n",
            "line 1 to .* quote passwords",
        ),
        *(
            (
                f"nodes:\n  a:\n    address: http://h\n    password: {password}\n    username: u",
                "line 4: .* quotes",
            )
            for password in ("!hush", "&hush", "#hush", "", "''", "!!hush", "!hush x", "&hush x")
        ),
        ("nodes:\n  a: {address: 'http://h'}\n  a: {address: 'http://h'}", "line 3: .* twice"),
        pytest.param("- " * 1000, "not valid YAML", id="deep"),
        pytest.param("#" * (2**20 + 1), "larger than 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_by_its_line_and_never_quoted(tmp_path, content, complaint):
    (file := tmp_path / "bmcs").write_text(content)
    with pytest.raises(UsageError, match=f"FENCE_REDFISH_FILE=.*{complaint}") as refusal:
        BmcFile(file)
    assert "hush" not in str(refusal.value).replace(str(file), "")


@given(st.binary(max_size=20) | st.text("ab:{}[],&*?!-'\n ", max_size=30).map(str.encode))
def test_no_content_crashes_the_parser(data):
    with pytest.raises(BmcFileError):
        parse(b"nodes:\n  - x\n" + data)


async def test_a_bad_edit_leaves_the_last_good_content_in_force(tmp_path):
    (path := tmp_path / "bmcs").write_text(
        "nodes: {a: {address: 'http://127.0.0.1:1', username: u, password: p}}"
    )
    bmcs, good = BmcFile(path), path.read_text()
    for spoil in (partial(path.write_text, "nodes: {"), path.unlink):
        spoil()
        await bmcs.reload()
        await bmcs.reload()
        assert bmcs.problem
        assert bmcs.get("a")
    path.write_text(good.replace("{a:", "{b:"))
    await bmcs.reload()
    assert (bmcs.problem, bmcs.get("a"), bool(bmcs.get("b"))) == (None, None, True)


@pytest.mark.parametrize("path", ["", "/redfish/v1", SYSTEMS, f"{SYSTEMS}/1"])
async def test_only_an_off_that_is_read_back_counts_and_the_request_is_not_repeated(path):
    machine = Machine(OURS.upper(), after_force_off="PoweringOff")
    async with scripted_bmc({"1": machine}) as bmc:
        client = redfish(bmc.url + path)
        assert await steps(client, 1) == ["checked"]
        assert machine.resets == []
        assert await steps(client, 3) == ["pending"] * 3
        machine.power = "Off"
        assert await steps(client, 1) == ["off"]
        assert [await client.power_on(NODE) for _ in range(2)] == [False, True]
    assert machine.resets == ["ForceOff", "On"]


@pytest.mark.parametrize(("power", "how"), [("On", "ForceOff"), ("Off", "On")])
async def test_a_request_that_is_taken_and_not_carried_out_is_reported_and_sent_again(
    monkeypatch, power, how
):
    async with scripted_bmc({"1": Machine(OURS, power)}) as bmc:
        bmc.odd["POST", RESET] = partial(web.Response, status=204)
        client = redfish(bmc.address(1))
        step = client.power_on if how == "On" else client.power_off
        for sent in (1, 2):
            assert not {await step(NODE) for _ in range(3)} & {True, "off"}
            assert bmc.requests.count(("POST", RESET)) == sent
            with monkeypatch.context() as later:
                later.setattr("oos_operator.fencing.redfish._TIMEOUT_SECONDS", 0)
                with pytest.raises(OutboundError, match=f"{how}, but has not carried it out"):
                    await step(NODE)


async def test_swapped_bytes_a_redirect_within_the_bmc_and_a_needless_request_do_no_harm():
    machine = Machine(str(UUID(bytes=UUID(OURS).bytes_le)))
    async with scripted_bmc({"1": machine}) as bmc:
        bmc.odd["GET", "/old"] = partial(
            web.Response, status=308, headers={"Location": bmc.address(1)}
        )
        client = redfish(f"{bmc.url}/old")
        assert await steps(client, 1) == ["checked"]
        machine.power = "Off"
        assert await steps(client, 2) == ["pending", "off"]


@pytest.mark.parametrize("power", ["On", "Off"])
@pytest.mark.parametrize(
    ("nodes", "bmcs", "complaint"),
    [
        (OURS, OURS.replace("32", "33"), "but the Node's systemUUID is"),
        (OURS, None, "system reports no UUID"),
        (OURS, "0" * 32, "not set or not unique"),
        ("", "", "no systemUUID"),
        ("0" * 32, "0" * 32, "no systemUUID"),
    ],
)
async def test_another_machine_is_sent_nothing_and_proves_nothing(power, nodes, bmcs, complaint):
    async with scripted_bmc({"1": Machine(bmcs, power)}) as bmc:
        client = redfish(bmc.url)
        for act in (client.power_off, client.power_on):
            with pytest.raises(OutboundError, match=complaint):
                await act(a_node(system_uuid=nodes))
    assert {method for method, _ in bmc.requests} == {"GET"}


async def test_odd_answers_are_errors_and_the_password_goes_to_no_other_host():
    def redirect(to):
        return partial(web.Response, status=307, headers={"Location": to})

    def json(body):
        return partial(web.json_response, body)

    def resetting(target):
        return json(bmc.system("1") | {"Actions": {"#ComputerSystem.Reset": {"target": target}}})

    async with scripted_bmc({"1": Machine(OURS)}) as bmc, scripted_bmc({}) as other:
        system = ("GET", f"{SYSTEMS}/1")
        for request, answer, complaint in [
            (system, redirect(other.address(1)), "another address"),
            (system, redirect(bmc.address(1)), "answered 307"),
            (system, resetting(other.url + RESET), "another address"),
            (system, resetting(other.url.removeprefix("http:") + RESET), "another address"),
            (system, resetting("http://[oops"), "another address"),
            (("GET", SYSTEMS), json({"Members": [{"@odata.id": other.address(1)}]}), "another"),
            (("GET", SYSTEMS), json({"Members": [{"@odata.id": "/a"}] * 2}), "has 2 systems"),
            (("GET", SYSTEMS), json({"Members": []}), "has 0 systems"),
            (system, json(bmc.system("1") | {"PowerState": None}), "no PowerState"),
            (system, json(bmc.system("1") | {"Actions": {}}), "no ComputerSystem.Reset"),
            (system, json({}), "no system there"),
            (system, json([PASSWORD]), "not Redfish"),
            (system, partial(web.Response, text="<html>"), "not Redfish"),
            (system, partial(web.Response, body=b" " * 3 * 2**20), "over 2 MiB"),
            (system, partial(web.Response, status=503), "answered 503"),
            (("POST", RESET), partial(web.Response, status=409), "409 to ForceOff"),
            (("POST", RESET), partial(web.Response, status=403), "rights of its user"),
            (("POST", RESET), redirect(other.url + RESET), "307 to ForceOff"),
        ]:
            bmc.odd = {request: answer}
            with pytest.raises(OutboundError, match=complaint) as failure:
                await steps(redfish(bmc.url), 2)
            assert PASSWORD not in str(failure.value)
        assert not other.requests + bmc.machines["1"].resets
    with pytest.raises(OutboundError, match="refused the connection"):
        await steps(redfish(bmc.url), 1)


async def test_tls_is_verified_unless_the_entry_says_otherwise(tmp_path):
    certificate, key = self_signed(tmp_path, "bmc")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    async with scripted_bmc({"1": Machine(OURS)}, tls) as bmc:
        for ca in (None, self_signed(tmp_path, "other")[0], tmp_path / "missing"):
            with pytest.raises(OutboundError, match="caFile"):
                await redfish(bmc.url, ca_file=ca).read(NODE)
        assert not bmc.requests
        for trust in ({"ca_file": certificate}, {"insecure_skip_verify": True}):
            assert (await redfish(bmc.url, **trust).read(NODE)).power_state == "On"


async def test_a_deposed_leader_sends_no_reset():
    def deposed():
        raise NotLeaderError

    context = copy_context()
    context.run(write_guard.set, deposed)
    async with scripted_bmc({"1": Machine(OURS)}) as bmc:
        with pytest.raises(NotLeaderError):
            await asyncio.create_task(steps(redfish(bmc.url), 2), context=context)
    assert bmc.machines["1"].resets == []


async def test_the_emulator_is_found_from_its_address_and_takes_the_request(tmp_path):
    async with emulator(tmp_path, OURS, "On", "plain") as url:
        with pytest.raises(OutboundError, match="401: check its username and password"):
            await redfish(url, "wrong").read(NODE)
        assert await steps(redfish(url, "plain"), 2) == ["checked", "pending"]
    assert "ComputerSystem.Reset HTTP/1.1" in (tmp_path / "emulator.log").read_text()
