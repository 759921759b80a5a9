import json
import re
import shlex
import sys

import pytest

from nodekeeper_sandbox import processes


class Command:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.env = {"KUBECONFIG": str(sandbox.plane.kubeconfig)}
        self.line = [sys.executable, "-m", "nodekeeper_cli"]

    async def __call__(self, *arguments, status=0, stdin=""):
        done = await processes.run(*self.line, *arguments, env=self.env, stdin=stdin)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        assert "\x1b" not in done.stdout + done.stderr
        return done

    async def json(self, *arguments, **options):
        return json.loads((await self(*arguments, "-o", "json", **options)).stdout)

    async def follow(self, way_out, verb, *more):
        """Runs the command with this verb that a message names, as it is printed."""
        named = re.search(rf"(nodekeeper|kubectl) ({verb}\b(?:'.*'|[^,;])*)", way_out)
        assert named, way_out
        arguments = [*shlex.split(named[2]), *more]
        if named[1] == "nodekeeper":
            await self(*arguments)
        else:
            done = await self.sandbox.kubectl(*arguments)
            assert done.returncode == 0, done.stderr


@pytest.fixture
def nodekeeper(sandbox):
    return Command(sandbox)
