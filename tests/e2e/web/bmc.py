"""A BMC on a pod's loopback. It prints each request to reset, and is told the power state."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

UUID, AUTHORIZATION = sys.argv[1:]
system = {
    "UUID": UUID,
    "PowerState": "On",
    "Actions": {"#ComputerSystem.Reset": {"target": "/reset"}},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200 if self.headers["Authorization"] == AUTHORIZATION else 401)

    def do_POST(self):
        print(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["ResetType"])
        self.answer(200)

    def do_PUT(self):
        system["PowerState"] = self.path.lstrip("/")
        self.answer(200)

    def answer(self, status):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(system).encode())

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 8000), Handler)
print("listening")
server.serve_forever()
