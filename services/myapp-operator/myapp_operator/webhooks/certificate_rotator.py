"""Keeps the Secret, both `caBundle`s and the served certificate in step.

Every replica does this, leader or not, because each needs a certificate before it is ready. Each
write names the version that it replaces, so only one of several racing replicas wins. All replicas
use the API server's clock, so they agree on when a renewal is due.
"""

from base64 import b64encode
from collections import Counter
from datetime import datetime, timedelta

from myapp_operator.resources import webhook_objects
from myapp_operator.resources.webhook_objects import SECRETS, Configuration, Secret
from myapp_operator.settings import Settings
from myapp_operator.webhooks.certificates import Keyring, Renewal, as_pem, read_pem, renew
from myapp_operator.webhooks.tls import ServedCertificate
from nodekeeper_common import log
from nodekeeper_common.api.client import Patch
from nodekeeper_common.clock import utc_now
from nodekeeper_common.errors import ConflictError, UndoneError
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.service.host import Host

# How long we give API servers to notice a new caBundle before we switch certificates. The wait is
# short if they don't trust our present certificate anyway, and long if they do.
_FIRST_SETTLING = timedelta(seconds=0.5)
_LONGEST_SETTLING = timedelta(seconds=10)
# The API server tells the time in whole seconds, and its answer takes a while.
_SAME_TIME = timedelta(seconds=5)
# We check at least this often, because our own clock may be corrected at any moment.
_LONGEST_SLEEP = timedelta(minutes=10)
_MOST_REPEATS = 3


class CertificateRotator:
    def __init__(self, host: Host, settings: Settings, served: ServedCertificate) -> None:
        self._client, self._clock = host.client, served.now
        self._settings, self._served = settings, served
        self._key = f"{settings.pod_namespace}/{settings.webhook_secret}"
        self._bundle_changed: datetime | None = None
        self._repeats = Counter[tuple[str, bytes | None]]()
        self._controller = host.controller("certificates", keys=lambda: [self._key], workers=1)
        # A watch that selects one name is allowed by a role that names it.
        self._secrets = host.watch(
            SECRETS,
            namespace=settings.pod_namespace,
            fields=f"metadata.name={settings.webhook_secret}",
        )
        self._secrets.on_change(self._controller.enqueue_changed)
        self._configurations = [
            host.watch(resource, fields=f"metadata.name={name}")
            for resource, name in webhook_objects.configurations(settings)
        ]
        for informer in self._configurations:
            informer.on_change(self._configuration_changed)

    async def run(self) -> None:
        await self._secrets.synced.wait()
        for informer in self._configurations:
            await informer.synced.wait()
        await self._controller.run(self._reconcile)

    def _configuration_changed(self, old: Configuration | None, _: Configuration | None) -> None:
        if old:
            self._bundle_changed = self._clock()
        self._controller.enqueue(self._key)

    async def _reconcile(self, _: str) -> datetime:
        skew = (await self._client.server())[1] - utc_now()
        self._served.skew = skew if abs(skew) > _SAME_TIME else timedelta()
        wake = await self._keep()
        return min(wake, self._clock() + _LONGEST_SLEEP) - self._served.skew

    async def _keep(self) -> datetime:
        # Read the configurations first, and then the Secret from the API server. That way we never
        # replace a caBundle with one from an older Secret.
        found = [(informer, each) for informer in self._configurations for each in informer]
        secret = await self._secrets.refresh(
            self._settings.webhook_secret, self._settings.pod_namespace
        )
        bundles = [bundle for _, each in found for bundle in each.bundles.values()]
        trusted = [ca for bundle in bundles for ca in read_pem(bundle)]
        keyring = Keyring.read(secret.data) if secret else None
        undone: UndoneError | None = None
        if renewal := renew(keyring, trusted, self._clock(), self._settings):
            try:
                keyring = await self._store(secret or await self._create_secret(), renewal)
            except UndoneError as cause:
                undone = cause  # What the Secret still holds may be good for weeks.
                stored = self._secrets.get(self._key)
                if not (keyring := Keyring.read(stored.data) if stored else None):
                    raise
        assert keyring is not None  # Without a keyring, a renewal is always due.
        unpublished: UndoneError | None = None
        for informer, configuration in found:
            try:
                await self._publish(informer, configuration, keyring)
            except UndoneError as cause:
                unpublished = cause
        if unpublished and self._served.certificate:
            raise unpublished  # The certificate in use may be the only one that is trusted.
        wake = self._serve(keyring)
        if failure := undone or unpublished:
            raise failure
        return wake

    async def _create_secret(self) -> Secret:
        # RBAC can allow server-side apply for a single name, unlike a POST. An apply can't be made
        # conditional, so it creates an empty Secret. The first replica to fill that Secret chooses
        # the CA.
        name, namespace = self._settings.webhook_secret, self._settings.pod_namespace
        metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "myapp-operator"}}
        body = {"apiVersion": SECRETS.api_version, "kind": SECRETS.kind, "metadata": metadata}
        secret = await self._client.patch(SECRETS, name, body, namespace=namespace, how=Patch.APPLY)
        if Keyring.read(secret.data):
            raise ConflictError("another replica has filled the Secret", status=409)
        return secret

    async def _store(self, secret: Secret, renewal: Renewal) -> Keyring:
        """Return the stored keyring.

        We accept one that admission substituted, if it needs no renewal.
        """

        def undone(stored: Secret) -> list[str]:
            due = renew(Keyring.read(stored.data), [], self._clock(), self._settings)
            same = Keyring.read(stored.data) and stored.data.items() >= asked.items()
            return [f"the Secret {self._key}"] if due and not same else []

        asked = renewal.keyring.data()
        data = {key: b64encode(value).decode() for key, value in asked.items()}
        stored = await self._secrets.patch(secret, {"data": data}, undone=undone)
        before, after = Keyring.read(secret.data), Keyring.read(stored.data)
        self._count(
            f"the Secret {self._key}", before.data()["tls.crt"] + before.bundle if before else None
        )
        log.info("wrote the certificate Secret", secret=self._key, reason=renewal.reason)
        return after or renewal.keyring

    async def _publish(
        self, informer: Informer[Configuration], configuration: Configuration, keyring: Keyring
    ) -> None:
        subject, bundle = f"the caBundle of {configuration.name}", keyring.bundle
        # If someone keeps adding other CAs to ours, we stop removing them. The webhooks still work.
        tolerate_others = self._repeats[subject, bundle] >= _MOST_REPEATS

        def undone(stored: Configuration) -> list[str]:
            return [] if all(map(keyring.is_within, stored.bundles.values())) else [subject]

        client_config = {"caBundle": b64encode(bundle).decode()}
        if webhooks := [
            {"name": name, "clientConfig": client_config}
            for name, published in configuration.bundles.items()
            if published != bundle and not (tolerate_others and keyring.is_within(published))
        ]:
            body = {"webhooks": webhooks}
            await informer.patch(configuration, body, how=Patch.STRATEGIC, undone=undone)
            self._bundle_changed = self._clock()
            self._count(subject, bundle)
            log.info("wrote caBundle", configuration=configuration.name)

    def _count(self, subject: str, content: bytes | None) -> None:
        """Count repeats of a write, and raise UndoneError if something keeps reverting it."""
        repeats = self._repeats[subject, content] + 1
        self._repeats = Counter({k: n for k, n in self._repeats.items() if k[0] != subject})
        self._repeats[subject, content] = repeats
        if repeats > _MOST_REPEATS:
            message = f"something keeps undoing our change to {subject}: have it leave that alone"
            raise UndoneError(message, status=200)

    def _serve(self, keyring: Keyring) -> datetime:
        """Change certificates, once API servers have had time to trust the new one."""
        current, wanted, now = self._served.certificate, keyring.serving, self._clock()
        if current == wanted.certificate:
            return keyring.next_change
        if self._bundle_changed:
            settling = _FIRST_SETTLING
            if current and keyring.vouches_for(current):
                settling = min(_LONGEST_SETTLING, (current.not_valid_after_utc - now) / 3)
            self._bundle_changed = min(self._bundle_changed, now)  # The clock may have gone back.
            if now < (settled := self._bundle_changed + settling):
                return min(settled, now + _FIRST_SETTLING)
        self._served.load(as_pem(wanted.certificate), wanted.key_pem)
        return keyring.next_change
