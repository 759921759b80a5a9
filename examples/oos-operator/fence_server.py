"""An example fence endpoint for oos-operator. It runs a command that powers a machine off.

    python fence_server.py --listen :8443 --token-file token -- ./power-off {node}

`{node}`, `{uid}` and `{providerID}` in the command's arguments are replaced. No shell is involved.
The command must exit with 0 only once the machine is off, also if it was off already.
"""

import argparse
import hmac
import json
import logging
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# None can start with a dash, so none can pass for an option.
FIELDS = {
    "node": re.compile(r"[a-z0-9][-a-z0-9.]{0,252}"),
    "uid": re.compile(r"[A-Za-z0-9][-A-Za-z0-9]{0,63}"),
    "providerID": re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.:/@+=]{0,1023}"),
}
PLACEHOLDER = re.compile(r"\{(node|uid|providerID)\}")
LONGEST_BODY = 4096
# The machine may be switched on again, so an old success proves nothing.
SUCCESS_SECONDS = 15
# Longer than the operator's longest pause between two requests.
FAILURE_SECONDS = 60

log = logging.getLogger("fence")
Answer = tuple[HTTPStatus, str]


def arguments_for(command: Sequence[str], body: bytes) -> tuple[str, ...]:
    """Raises ValueError unless every value that the command needs is well formed."""
    request = json.loads(body)
    if not isinstance(request, dict):
        raise ValueError("the body must be a JSON object")

    def value_of(placeholder: re.Match[str]) -> str:
        value = request.get(field := placeholder[1])
        if not isinstance(value, str) or not FIELDS[field].fullmatch(value) or ".." in value:
            raise ValueError(f"{field} is missing or malformed")
        return value

    return (command[0], *(PLACEHOLDER.sub(value_of, argument) for argument in command[1:]))


class Runs:
    """At most one run of each command line at a time, and the outcomes of recent ones."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._lock = threading.Lock()
        self._running: set[tuple[str, ...]] = set()
        self._ended: dict[tuple[str, ...], tuple[bool, float]] = {}

    def ask(self, arguments: tuple[str, ...]) -> Answer:
        with self._lock:
            now = time.monotonic()
            self._ended = {key: end for key, end in self._ended.items() if now < end[1]}
            if ended := self._ended.get(arguments):
                if ended[0]:
                    return HTTPStatus.OK, "the machine is off"
                del self._ended[arguments]  # The next request tries again.
                return HTTPStatus.INTERNAL_SERVER_ERROR, "the command failed"
            if arguments not in self._running:
                self._running.add(arguments)
                threading.Thread(target=self._run, args=[arguments]).start()
        return HTTPStatus.ACCEPTED, "the command is running"

    def _run(self, arguments: tuple[str, ...]) -> None:
        failure = self._execute(arguments)
        if failure:
            log.error("the command %s", failure)
        expires = time.monotonic() + (FAILURE_SECONDS if failure else SUCCESS_SECONDS)
        with self._lock:
            self._running.remove(arguments)
            self._ended[arguments] = (not failure, expires)

    def _execute(self, arguments: tuple[str, ...]) -> str | None:
        try:
            child = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, start_new_session=True)
        except OSError as cause:
            return f"could not start: {cause.strerror}"
        try:
            status = child.wait(self._timeout)
        except subprocess.TimeoutExpired:
            # With its children: a stray one could power the machine off long after.
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            return f"was killed after {self._timeout:g} s"
        return f"exited with {status}" if status else None


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, flags: argparse.Namespace) -> None:
        host, _, port = flags.listen.rpartition(":")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.command: list[str] = flags.command
        self.token_file: Path = flags.token_file
        self.runs = Runs(flags.timeout)
        if not self.token():
            raise ValueError(f"{self.token_file} is empty")
        super().__init__((host.strip("[]"), int(port)), Handler)
        if flags.tls_cert:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(flags.tls_cert, flags.tls_key)
            # The handshake happens in the request's thread, where a slow one delays nobody.
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def token(self) -> bytes:
        """Read for each request, so that it can be replaced without a restart."""
        return self.token_file.read_text(encoding="utf-8-sig").strip().encode()


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def handle(self) -> None:
        try:
            super().handle()
        except OSError as cause:
            log.warning("a request from %s failed: %s", self.client_address[0], cause)

    def do_POST(self) -> None:
        status, text = self._answer()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(text) + 1))
        self.end_headers()
        self.wfile.write(f"{text}\n".encode("ascii", "replace"))

    def _answer(self) -> Answer:
        length = self.headers.get("Content-Length", "")
        if not (re.fullmatch("[0-9]{1,4}", length) and int(length) <= LONGEST_BODY):
            return HTTPStatus.BAD_REQUEST, f"send a Content-Length of at most {LONGEST_BODY}"
        body, token = self.rfile.read(int(length)), self.server.token()
        given = self.headers.get("Authorization", "").encode()
        if not (token and hmac.compare_digest(given, b"Bearer " + token)):
            log.warning("refused %s: wrong token", self.client_address[0])
            return HTTPStatus.UNAUTHORIZED, "wrong token"
        try:
            answer = self.server.runs.ask(arguments_for(self.server.command, body))
        except (ValueError, RecursionError) as cause:
            answer = HTTPStatus.BAD_REQUEST, str(cause)
        # The request, not the command line, which may hold a password.
        log.info("%a: %s", body.decode(errors="replace"), answer[1])
        return answer

    def log_message(self, format: str, *args: object) -> None:
        """Leaves out request lines, which may carry a secret in their query."""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--listen", required=True, metavar="HOST:PORT")
    parser.add_argument("--token-file", required=True, type=Path, metavar="FILE")
    parser.add_argument("--tls-cert", metavar="FILE", help="serve https with this certificate")
    parser.add_argument("--tls-key", metavar="FILE")
    parser.add_argument(
        "--timeout", type=float, default=120, metavar="SECONDS", help="for one run (default 120)"
    )
    parser.add_argument("command", nargs="+", metavar="COMMAND")
    flags = parser.parse_args()
    if not re.fullmatch(r".*:[0-9]{1,5}", flags.listen):
        parser.error("--listen takes HOST:PORT, such as 127.0.0.1:8443")
    if flags.tls_key and not flags.tls_cert:
        parser.error("--tls-key needs --tls-cert")
    if not shutil.which(flags.command[0]):
        parser.error(f"{flags.command[0]} is not a command")
    if not any(map(PLACEHOLDER.search, flags.command[1:])):
        parser.error("the command's arguments must name the machine: {node}, {uid} or {providerID}")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        server = Server(flags)
    except (OSError, OverflowError, ValueError) as cause:
        parser.exit(2, f"{parser.prog}: cannot start: {cause}\n")
    log.info("listening on port %d", server.server_port)
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
