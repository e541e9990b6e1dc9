"""All objects of one resource: listed once and, for a live view, kept current by a watch."""

import logging
import random
import time
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from kubectl_gputop.discovery.workloads import UNREADABLE
from kubectl_gputop.http.transport import Transport
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.threads import spawn

log = logging.getLogger(__name__)
_MAX_PAUSE_SECONDS = 8
_DENIED_PAUSE_SECONDS = 60
_HEARTBEAT_SECONDS = 5


class _HasUid(Protocol):
    @property
    def uid(self) -> str: ...


R = TypeVar("R", bound=_HasUid)


class Informer(Generic[R]):
    def __init__(
        self,
        cluster: KubeClient,
        resource: Resource,
        namespace: str | None,
        item_type: type[Any],
        read: Callable[[Any], R],
        metadata_only: bool = False,
        **filters: str,
    ) -> None:
        self.resource = resource
        self.namespace = namespace if resource.namespaced else None
        self.error: GputopError | None = None
        self.listed = False
        self.malformed: set[str] = set()
        self.changes = 0
        self._cluster, self._item_type, self._raw_read = cluster, item_type, read
        self._metadata_only, self._filters = metadata_only, filters
        self._items: dict[str, R] = {}
        self._version: str | None = None
        self._first_list = spawn(self._list)

    def items(self) -> list[R] | None:
        """Waits for the first list. None if there has never been one."""
        self._first_list.result()
        return list(self._items.copy().values()) if self.listed else None

    def _read(self, item: object) -> R:
        try:
            return self._raw_read(item)
        except UNREADABLE as error:
            raise ValueError(error) from error

    def _list(self) -> None:
        try:
            listing = self._cluster.list(
                self.resource,
                self.namespace,
                self._item_type,
                self._read,
                self._metadata_only,
                **self._filters,
            )
        except GputopError as error:
            self._set_error(error)
            return
        self._items, self.malformed = {item.uid: item for item in listing.items}, set(listing.malformed)
        self._version, self.listed, self.error = listing.version, True, None
        self.changes += 1

    def _set_error(self, error: GputopError | None) -> None:
        if str(error) != str(self.error):
            self.changes += 1
        self.error = error

    def run(self) -> None:
        """Runs until the program ends."""
        self._first_list.result()
        failures = 0
        while True:
            started = time.monotonic()
            if self._version is None:
                if failures or self.listed:
                    self._list()
            else:
                self._watch(self._version)
            if self._version is not None and self.error is None and time.monotonic() - started > 1:
                failures = 0
                continue
            failures += 1
            denied = has_status(self.error, 403, 404) and not self.listed
            pause = _DENIED_PAUSE_SECONDS if denied else min(_MAX_PAUSE_SECONDS, 0.125 * 2 ** min(failures, 8))
            time.sleep(pause * random.uniform(0.5, 1))

    def _watch(self, version: str) -> None:
        try:
            for change in self._cluster.watch(
                self.resource,
                self.namespace,
                self._item_type,
                self._read,
                version,
                self._metadata_only,
                **self._filters,
            ):
                self._version = change.version
                self._set_error(None)
                if change.item is not None:
                    self._items[change.uid] = change.item
                elif change.uid:
                    self._items.pop(change.uid, None)
                if change.malformed:
                    self.malformed = self.malformed | {change.malformed}
                self.changes += bool(change.uid)
        except GputopError as error:
            log.info("watch of %s: %s", self.resource, error)
            # 504 is how a restored or lagging server says that our version is ahead of its own.
            if has_status(error, 410, 504):
                self._version = None
            elif has_status(error, 403, 405):  # Allowed to list but not to watch, so poll.
                time.sleep(_MAX_PAUSE_SECONDS)
                self._version = None
            else:
                self._set_error(error)


class Heartbeat:
    """Asks the server for its version now and then, and keeps the failure of the last try."""

    def __init__(self, transport: Transport) -> None:
        self.error: GputopError | None = None
        spawn(self._beat, transport)

    def _beat(self, transport: Transport) -> None:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            try:
                transport.request("/version", timeout=min(_HEARTBEAT_SECONDS, transport.timeout))
                self.error = None
            except GputopError as error:
                self.error = None if has_status(error, 403, 404) else error
