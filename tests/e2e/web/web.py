"""The tests' application. With POLL set to a URL it is their client, and logs each outcome."""

import os
import signal
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *_):
        pass


def poll(url):
    while True:
        try:
            with urllib.request.urlopen(url, timeout=3) as response:
                print(response.read().decode())
        except OSError as error:
            print("failed:", error)
        time.sleep(0.1)


def leave(*_):
    # Keep serving until the proxies have heard that this pod is going.
    threading.Timer(4, os._exit, [0]).start()


signal.signal(signal.SIGTERM, leave)
if "POLL" in os.environ:
    poll(os.environ["POLL"])
time.sleep(float(os.environ.get("START_SECONDS", "0")))
ThreadingHTTPServer(("", 8080), Hello).serve_forever()
