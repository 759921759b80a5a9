"""The records of one namespace, by node name. Every write is conditional on what was read."""

from datetime import datetime

from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import Json, key_of
from nodekeeper_common.clock import format_time
from nodekeeper_common.errors import ConflictError, InvalidError, NotFoundError
from nodekeeper_common.runtime.informer import Informer
from taint_preserver.resources.record import (
    GONE_SINCE,
    RECORDS,
    StoredRecord,
    as_manifest,
    record_name,
)


class RecordStore:
    def __init__(self, client: Client, cache: Informer[StoredRecord], namespace: str) -> None:
        self._client, self._cache, self._namespace = client, cache, namespace

    def cached(self, node: str) -> StoredRecord | None:
        return self._cache.get(key_of(self._namespace, record_name(node)))

    async def read(self, node: str) -> StoredRecord | None:
        """Read the record from the API server instead of the cache."""
        return await self._cache.refresh(record_name(node), self._namespace)

    async def write(
        self, node: str, record: StoredRecord | None, patch: Json
    ) -> StoredRecord | None:
        """Update exactly this version, or create the record.

        A ConflictError refreshes the cache.
        """
        if record:
            try:
                return await self._cache.patch(record, patch)
            except ConflictError as cause:
                if cause.status != 404:
                    raise
        body = as_manifest(node, patch)
        try:
            created = await self._client.create(RECORDS, body, namespace=self._namespace)
        except ConflictError:
            await self.read(node)
            raise
        except NotFoundError:
            message = f"the records' namespace {self._namespace} does not exist: create it"
            raise InvalidError(message, status=422) from None
        self._cache.absorb(created)
        return created

    async def date(self, record: StoredRecord, gone_since: datetime | None) -> None:
        annotations = {GONE_SINCE: gone_since and format_time(gone_since)}
        await self._cache.patch(record, {"metadata": {"annotations": annotations}})

    async def delete(self, record: StoredRecord) -> None:
        try:
            await self._client.delete(
                RECORDS,
                record.name,
                namespace=record.namespace,
                uid=record.uid,
                resource_version=record.resource_version,
            )
        except ConflictError:
            await self._cache.refresh(record.name, record.namespace)
            raise
        except NotFoundError:
            return
