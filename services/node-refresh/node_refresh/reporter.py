"""Keeps the condition RebootRequired of one Node true to a file on its host.

It runs on every node, so it imports only the standard library: the runtime would triple its size.
"""

import argparse
import http.client
import json
import os
import random
import signal
import ssl
import sys
import time
from pathlib import Path
from typing import Any

CONDITION = "RebootRequired"

_LOOK_SECONDS = 1
# Someone may remove the condition, or the Node may be registered anew under this pod.
_REREAD_SECONDS = 300
_LONGEST_BACKOFF_SECONDS = 60


class RefusedError(Exception):
    pass


class OwnNode:
    def __init__(self, name: str, host: str, port: int, account: Path) -> None:
        self._path = f"/api/v1/nodes/{name}/status"
        self._host, self._port, self._account = host, port, account

    def condition(self) -> dict[str, str]:
        # From the API server's cache: thousands of us may ask.
        node = self._request("GET", "?resourceVersion=0")
        conditions = node["status"].get("conditions", ())
        return next((each for each in conditions if each["type"] == CONDITION), {})

    def report(self, condition: dict[str, str]) -> None:
        self._request("PATCH", "", json.dumps({"status": {"conditions": [condition]}}))

    def _request(self, method: str, query: str, body: str | None = None) -> Any:
        # The kubelet replaces both files from time to time.
        token = (self._account / "token").read_text().strip()
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(self._account / "ca.crt")
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/strategic-merge-patch+json",
            "User-Agent": "node-refresh-reporter",
        }
        connection = http.client.HTTPSConnection(self._host, self._port, timeout=20, context=trust)
        try:
            connection.request(method, self._path + query, body, headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        finally:
            connection.close()
        if response.status != 200:
            raise RefusedError(f"the API server answered {response.status}: {text[:500]}")
        return json.loads(text)


def look(root: str, sentinel: str) -> dict[str, str]:
    """The condition as it should be."""
    since = now = time.time()
    try:
        # The patch has waited since the file was written, also if we came later.
        since = max(0, min(now, os.lstat(root + sentinel).st_mtime))
        status, reason, message = "True", "SentinelPresent", f"{sentinel} exists"
    except FileNotFoundError:
        status, reason, message = "False", "SentinelAbsent", f"{sentinel} does not exist"
    except OSError as cause:
        status, reason, message = "Unknown", "SentinelUnreadable", f"{sentinel}: {cause.strerror}"
    return {
        "type": CONDITION,
        "status": status,
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": _stamp(now),
        "lastTransitionTime": _stamp(since),
    }


def keep_true(node: OwnNode, root: str, sentinel: str) -> None:
    stored, reread_at, failures = None, 0.0, 0
    while True:
        try:
            if time.monotonic() >= reread_at:
                stored = node.condition().get("status")
                reread_at = time.monotonic() + _REREAD_SECONDS * random.uniform(0.5, 1)
            if (found := look(root, sentinel))["status"] != stored:
                node.report(found)
                stored = found["status"]
                _log("info", "reported", status=stored, detail=found["message"])
            failures = 0
        except (RefusedError, OSError, http.client.HTTPException, ValueError) as cause:
            if not failures:
                _log("warning", "cannot report; retrying", error=str(cause))
            # A write that got no answer may have been stored.
            reread_at, failures = 0, min(failures + 1, 10)
        pause = min(_LOOK_SECONDS * 2**failures, _LONGEST_BACKOFF_SECONDS)
        time.sleep(pause * random.uniform(0.5, 1))


def _stamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def _log(level: str, message: str, **fields: str) -> None:
    line = {"time": _stamp(time.time()), "level": level, "msg": message, **fields}
    print(json.dumps(line), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--node", required=True)
    parser.add_argument("--sentinel", required=True, help="the file's path on the host")
    parser.add_argument("--root", default="/host", help="where the host's files are mounted")
    parser.add_argument(
        "--account", type=Path, default="/var/run/secrets/kubernetes.io/serviceaccount"
    )
    flags = parser.parse_args()
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        parser.error("KUBERNETES_SERVICE_HOST is not set: run this in a pod")
    port = int(os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
    # The first process of a container ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    keep_true(OwnNode(flags.node, host, port, flags.account), flags.root, flags.sentinel)


if __name__ == "__main__":
    main()
