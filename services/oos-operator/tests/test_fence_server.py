"""The example fence server, as a process."""

import sys

import aiohttp
import pytest

from nodekeeper_sandbox import processes
from nodekeeper_sandbox.waiting import eventually
from oos_operator_fences import TOKEN, example_command, example_server

BODY = {"node": "n-1.example", "uid": "0a-1b", "providerID": "aws:///eu-1a/i-0f"}
NOTES_THEN_WAITS = """
import pathlib, sys, time
print(*sys.argv[1:], sep="|", file=open("runs", "a"), flush=True)
for _ in range(3000):
    if pathlib.Path("status").exists():
        sys.exit(int(pathlib.Path("status").read_text() or 1))
    time.sleep(0.02)
"""


async def post(port, body=BODY, token=TOKEN):
    content = {"data" if isinstance(body, bytes) else "json": body}
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        aiohttp.ClientSession() as session,
        session.post(f"http://127.0.0.1:{port}/", headers=headers, **content) as response,
    ):
        return response.status


async def outcome(port):
    async def ended():
        return status if (status := await post(port)) != 202 else None

    return await eventually(ended)


async def test_it_answers_202_while_the_command_runs_then_its_outcome(tmp_path):
    command = (sys.executable, "-c", NOTES_THEN_WAITS, "{node} $HOME", "--id={uid}", "{providerID}")
    async with example_server(tmp_path, "--", *command) as port:
        assert [await post(port) for _ in range(3)] == [202] * 3
        (tmp_path / "status").write_text("1")
        assert await outcome(port) == 500
        (tmp_path / "status").write_text("0")
        assert [await outcome(port), await post(port)] == [200, 200]

    runs = (tmp_path / "runs").read_text().splitlines()
    assert runs == ["n-1.example $HOME|--id=0a-1b|aws:///eu-1a/i-0f"] * 2


async def test_a_command_that_overruns_is_a_failure(tmp_path):
    command = (sys.executable, "-c", NOTES_THEN_WAITS, "{node}")
    async with example_server(tmp_path, "--timeout=0.2", "--", *command) as port:
        assert await outcome(port) == 500


async def test_a_wrong_token_or_a_malformed_value_runs_nothing(tmp_path):
    folder = tmp_path / "off"
    folder.mkdir()
    bad_values = [{"node": each} for each in ("-rf", "a b", "a\n", "a/b", "{uid}", "", 7, None)]
    bad_values += [{"providerID": each} for each in ("", "--all", "a/../b", "a;b")]
    async with example_server(tmp_path, "--", "touch", "off/{node}", "off/{providerID}") as port:
        good = {"node": "a", "providerID": "b"}
        assert [await post(port, good, token) for token in ("", TOKEN[:-1], "é")] == [401] * 3
        for body in [
            b"{",
            b"[]",
            b"\xff",
            b"[" * 4000,
            b" " * 5000,
            *(good | v for v in bad_values),
        ]:
            assert await post(port, body) == 400, body
        assert await post(port, {"node": "c", "providerID": "c"}) == 202
        await eventually((folder / "c").exists)
    assert [path.name for path in folder.iterdir()] == ["c"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--", "true"], "must name the machine"),
        (["--", "./no-such-command", "{node}"], "is not a command"),
        (["--token-file=/dev/null", "--", "true", "{node}"], "is empty"),
        (["--listen=localhost", "--", "true", "{node}"], "HOST:PORT"),
    ],
)
async def test_it_refuses_to_start_with_a_mistake_on_its_command_line(
    tmp_path, arguments, complaint
):
    done = await processes.run(*example_command(tmp_path, 0, *arguments))
    assert done.returncode == 2
    assert complaint in done.stderr.splitlines()[-1]
