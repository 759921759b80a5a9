"""BMCs on loopback: a scripted one, and sushy's emulator."""

import asyncio
import base64
import json
import socket
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import bcrypt
from aiohttp import web

from nodekeeper_sandbox.processes import Process, free_port
from nodekeeper_sandbox.waiting import eventually

USER, PASSWORD = "fence", "s3cret-bmc-pässword"
AUTHORIZATION = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
SYSTEMS = "/redfish/v1/Systems"


@dataclass
class Machine:
    uuid: str
    power: str = "On"
    after_force_off: str = "Off"
    resets: list = field(default_factory=list)


@dataclass
class ScriptedBmc:
    url: str
    machines: dict
    odd: dict = field(default_factory=dict)
    """By method and path, a function that gives the answer instead."""
    requests: list = field(default_factory=list)
    stalled: asyncio.Lock = field(default_factory=asyncio.Lock)

    def address(self, name):
        return f"{self.url}{SYSTEMS}/{name}"

    def system(self, name):
        machine, target = self.machines[name], f"{SYSTEMS}/{name}/its-own-reset"
        actions = {"#ComputerSystem.Reset": {"target": target}}
        return {"UUID": machine.uuid, "PowerState": machine.power, "Actions": actions}

    async def handle(self, request):
        self.requests.append((request.method, request.path))
        async with self.stalled:
            pass
        if odd := self.odd.get((request.method, request.path)):
            return odd()
        if request.headers.get("Authorization") != AUTHORIZATION:
            # It echoes the credentials, as a careless error page might.
            return web.Response(status=401, text=f"{request.headers} is not {PASSWORD}")
        match request.method, request.path.strip("/").split("/")[2:]:
            case "GET", []:
                return web.json_response({"UUID": "1" * 32, "Systems": {"@odata.id": SYSTEMS}})
            case "GET", ["Systems"]:
                members = [{"@odata.id": f"{SYSTEMS}/{name}"} for name in self.machines]
                return web.json_response({"Members": members})
            case "GET", ["Systems", name] if name in self.machines:
                return web.json_response(self.system(name))
            case "POST", ["Systems", name, "its-own-reset"]:
                machine, how = self.machines[name], (await request.json())["ResetType"]
                machine.resets.append(how)
                if machine.power == how.removeprefix("Force"):
                    return web.Response(status=409)
                machine.power = machine.after_force_off if how == "ForceOff" else how
                return web.Response(status=204)
        return web.Response(status=404)


@asynccontextmanager
async def scripted_bmc(machines, tls=None):
    listener = socket.create_server(("127.0.0.1", 0))
    scheme = "https" if tls else "http"
    bmc = ScriptedBmc(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", machines)
    runner = web.ServerRunner(web.Server(bmc.handle, access_log=None), shutdown_timeout=0.01)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=tls).start()
    try:
        yield bmc
    finally:
        await runner.cleanup()


def write_bmcs(folder, nodes, password=PASSWORD):
    """At once, as the kubelet updates a Secret."""
    content = {"defaults": {"username": USER, "password": password}, "nodes": nodes}
    (folder / "new").write_text(json.dumps(content))
    return str((folder / "new").replace(folder / "redfish.yaml"))


@asynccontextmanager
async def emulator(folder, uuid, power, password):
    """It takes up to 11 s to change a machine's power."""
    digest = bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()
    (folder / "users").write_text(f"{USER}:{digest}")
    config = {
        "SUSHY_EMULATOR_FAKE_SYSTEMS": [
            {"uuid": uuid, "name": "one", "power_state": power, "nics": []}
        ],
        "SUSHY_EMULATOR_STATE_DIR": str(folder),
        "SUSHY_EMULATOR_AUTH_FILE": str(folder / "users"),
    }
    (folder / "config").write_text("\n".join(f"{key} = {value!r}" for key, value in config.items()))
    program, port = Path(sys.executable).with_name("sushy-emulator"), str(free_port())
    # Without -i it would listen on every interface.
    command = [program, "--fake", "-i", "127.0.0.1", "-p", port, "--config", folder / "config"]
    process = Process(command, folder / "emulator.log", {"TMPDIR": str(folder)})
    try:
        await eventually(lambda: "Running on" in process.output(), "the emulator")
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
