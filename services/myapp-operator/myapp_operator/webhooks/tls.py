"""The certificate that the webhook server presents, which can change while it runs."""

import asyncio
import os
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

from cryptography import x509
from prometheus_client import Gauge

from myapp_operator import metrics
from nodekeeper_common import log
from nodekeeper_common.clock import Clock, format_time
from nodekeeper_common.errors import UsageError

_FILE_SECONDS = 0.5


class ServedCertificate:
    def __init__(self, clock: Clock) -> None:
        self.certificate: x509.Certificate | None = None
        self.missing = "the webhooks have no certificate yet"
        self.context = self._current = _server_context()
        self.context.sni_callback = self._choose
        self.skew = timedelta()
        """How far the API server's clock is ahead of ours."""
        self._clock = clock

    def now(self) -> datetime:
        """The time by the API server's clock, which is the one that judges the certificate."""
        return self._clock() + self.skew

    def load(self, certificate_pem: bytes, key_pem: bytes) -> None:
        """Serve this certificate.

        After a ValueError or an OSError, the previous one stays in use.
        """
        # Load the pair into a new context, because a mismatched pair would break the one in use.
        context, certificate = _server_context(), x509.load_pem_x509_certificate(certificate_pem)
        with _as_file(certificate_pem) as chain, _as_file(key_pem) as key:
            context.load_cert_chain(chain, key, password="")  # Never prompt for one.
        self._current, self.certificate = context, certificate
        self._expiry.set(certificate.not_valid_after_utc.timestamp())
        log.info("serving a certificate", expires=format_time(certificate.not_valid_after_utc))

    def why_unready(self) -> str | None:
        if self.certificate is None:
            return self.missing
        end = self.certificate.not_valid_after_utc
        return f"the certificate expired at {format_time(end)}" if end < self.now() else None

    @cached_property
    def _expiry(self) -> Gauge:
        return metrics.certificate_expiry()

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._current


class CertificateFiles:
    """Polls a certificate and its key.

    Polling also notices when a Secret volume's symlinks change.
    """

    def __init__(self, certificate: Path, key: Path, served: ServedCertificate) -> None:
        for name, path in (("TLS_CERT_FILE", certificate), ("TLS_KEY_FILE", key)):
            try:
                path.read_bytes()
            except OSError as cause:
                problem = f"cannot read it ({cause.strerror}); name a PEM file"
                raise UsageError(f"bad setting {name}={str(path)!r}: {problem}") from None
        self._certificate, self._key, self._served = certificate, key, served
        self._seen = self._loaded = (b"", b"")
        self._problems = log.Problems()

    async def run(self) -> None:
        while True:
            try:
                self._look()
            except (OSError, ValueError) as cause:
                reason = "they are not a whole certificate and its unencrypted key, in PEM"
                if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError):
                    reason = str(cause)
                problem = f"cannot use {self._certificate} and {self._key}: {reason}"
                self._served.missing = problem
                self._problems.report(None, "certificate files not loaded", ValueError(problem))
            await asyncio.sleep(_FILE_SECONDS)

    def _look(self) -> None:
        before, self._seen = self._seen, (self._certificate.read_bytes(), self._key.read_bytes())
        # A half-written chain could still load, so wait until the files have stopped changing.
        if self._served.certificate and self._seen != before:
            return
        if self._seen != self._loaded or not self._served.certificate:
            self._served.load(*self._seen)
            self._loaded = self._seen
        self._problems.resolve(None)


def _server_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # Every client has this curve. With OpenSSL 3.0, a handshake on it took a sixth of the CPU
    # time of one on the default, which is worth the further round trip when many connect at once.
    context.set_ecdh_curve("prime256v1")
    return context


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """Give this content a path, which `ssl` requires. On Linux, it stays in memory."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("tls"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
