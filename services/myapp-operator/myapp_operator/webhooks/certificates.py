"""The CA and the serving certificate: how they are stored, and when they are renewed."""

import ipaddress
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from myapp_operator.settings import Settings

# A certificate starts in the past, for an API server whose clock is behind ours.
_BACKDATE = timedelta(minutes=5)
_LONGEST_OVERLAP = timedelta(hours=1)
_MOST_RETIRED = 4
_CA_NAME = "myapp-operator CA"


@dataclass(frozen=True)
class Pair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def read(cls, certificate_pem: bytes, key_pem: bytes) -> Self | None:
        """Return None unless both are complete, match, and are of the type that we issue."""
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            key = serialization.load_pem_private_key(key_pem, None)
            first = x509.load_pem_x509_certificates(certificate_pem)[0]
            if (
                isinstance(key, ec.EllipticCurvePrivateKey)
                and key.public_key() == first.public_key()
            ):
                return cls(first, key)
        return None

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )

    @property
    def issued(self) -> datetime:
        return self.certificate.not_valid_before_utc + _BACKDATE

    @property
    def due(self) -> datetime:
        """When to renew the certificate, which is when a third of its life is left."""
        return self.issued + (self.certificate.not_valid_after_utc - self.issued) * 2 / 3

    def is_fresh(self, now: datetime) -> bool:
        begins, ends = self.certificate.not_valid_before_utc, self.certificate.not_valid_after_utc
        return begins <= now < ends and now < self.due


@dataclass(frozen=True)
class Keyring:
    """The Secret's contents."""

    ca: Pair
    serving: Pair
    retired: tuple[x509.Certificate, ...] = ()
    """Earlier CAs, trusted until every replica has had time to change certificates."""

    @classmethod
    def read(cls, data: Mapping[str, bytes]) -> Self | None:
        bundle = data.get("ca.crt", b"")
        ca = Pair.read(bundle, data.get("ca.key", b""))
        serving = Pair.read(data.get("tls.crt", b""), data.get("tls.key", b""))
        if ca and serving and is_signed_by(serving.certificate, [ca.certificate]):
            return cls(ca, serving, tuple(read_pem(bundle)[1:]))
        return None

    @property
    def bundle(self) -> bytes:
        return as_pem(self.ca.certificate, *self.retired)

    def vouches_for(self, certificate: x509.Certificate) -> bool:
        return is_signed_by(certificate, (self.ca.certificate, *self.retired))

    def is_within(self, bundle: bytes) -> bool:
        """Whether a `caBundle` has all our CAs, and no other that we ever issued."""
        ours, found = {self.ca.certificate, *self.retired}, set(read_pem(bundle))
        dropped = (each for each in found - ours if _CA_NAME in each.subject.rfc4514_string())
        return ours <= found and not any(dropped)

    def data(self) -> dict[str, bytes]:
        return {
            "ca.crt": self.bundle,
            "ca.key": self.ca.key_pem,
            "tls.crt": as_pem(self.serving.certificate),
            "tls.key": self.serving.key_pem,
        }

    @property
    def overlap_ends(self) -> datetime:
        return self.ca.issued + min(_LONGEST_OVERLAP, (self.ca.due - self.ca.issued) / 2)

    @property
    def next_change(self) -> datetime:
        return min(self.serving.due, self.overlap_ends if self.retired else self.ca.due)


@dataclass(frozen=True)
class Renewal:
    keyring: Keyring
    reason: str


def renew(
    keyring: Keyring | None, trusted: Iterable[x509.Certificate], now: datetime, settings: Settings
) -> Renewal | None:
    """The next keyring, if one is due. `trusted` are the CAs that the API server knows now."""
    hosts = settings.certificate_hosts
    if keyring is None or not keyring.ca.is_fresh(now):
        # A replica may still serve a certificate of any of these.
        earlier = dict.fromkeys([*([keyring.ca.certificate] if keyring else []), *trusted])
        retired = tuple(each for each in earlier if now < each.not_valid_after_utc)
        ca = _issue_ca(now, settings)
        return Renewal(
            Keyring(ca, _issue(ca, hosts, now, settings), retired[:_MOST_RETIRED]),
            "the CA is due" if keyring else "the Secret holds no usable CA and certificate",
        )
    if not keyring.serving.is_fresh(now):
        serving = _issue(keyring.ca, hosts, now, settings)
        return Renewal(replace(keyring, serving=serving), "the certificate is due")
    if not hosts <= (named := hosts_of(keyring.serving.certificate)):
        # Host names are only ever added, so that replicas with different settings don't undo each
        # other's work.
        serving = _issue(keyring.ca, hosts | named, now, settings)
        return Renewal(replace(keyring, serving=serving), "the certificate lacks a host")
    if keyring.retired and now >= keyring.overlap_ends:
        return Renewal(replace(keyring, retired=()), "the earlier CA is no longer needed")
    return None


def read_pem(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion):
        return []


def as_pem(*certificates: x509.Certificate) -> bytes:
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates)


def is_signed_by(certificate: x509.Certificate, authorities: Iterable[x509.Certificate]) -> bool:
    for authority in authorities:
        with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
            certificate.verify_directly_issued_by(authority)
            return True
    return False


def hosts_of(certificate: x509.Certificate) -> frozenset[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return frozenset()
    addresses = map(str, names.get_values_for_type(x509.IPAddress))
    return frozenset([*names.get_values_for_type(x509.DNSName), *addresses])


def _issue_ca(now: datetime, settings: Settings) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    # Each CA has a unique name, so that a client that trusts two of ours tries the right one.
    tag = x509.SubjectKeyIdentifier.from_public_key(key.public_key()).digest.hex()[:12]
    name = _name(f"{_CA_NAME} {tag}")
    draft = _draft(name, key, now, now + settings.webhook_ca_lifetime, ca=True).issuer_name(name)
    return Pair(draft.sign(key, hashes.SHA256()), key)


def _issue(ca: Pair, hosts: frozenset[str], now: datetime, settings: Settings) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    end = min(now + settings.webhook_cert_lifetime, ca.certificate.not_valid_after_utc)
    authority = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca.key.public_key())
    draft = (
        _draft(_name(settings.webhook_service), key, now, end, ca=False)
        .issuer_name(ca.certificate.subject)
        .add_extension(authority, critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_host, sorted(hosts))), critical=False)
    )
    return Pair(draft.sign(ca.key, hashes.SHA256()), key)


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, end: datetime, *, ca: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=ca,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATE)
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(text: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        return x509.DNSName(text)
