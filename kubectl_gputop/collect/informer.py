"""Keeps a local copy of all objects of one resource, as client-go's informers do."""

import logging
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from kubectl_gputop.discovery.workloads import UNREADABLE
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.threads import spawn

log = logging.getLogger(__name__)
_MAX_PAUSE_SECONDS = 8
_DENIED_PAUSE_SECONDS = 60


class _HasUid(Protocol):
    @property
    def uid(self) -> str: ...


T = TypeVar("T", bound=_HasUid)


class ListSpec(Struct, Generic[T], frozen=True):
    """What to list, and how to turn each object into the type that is kept."""

    resource: Resource
    api_type: type[Any]
    convert: Callable[[Any], T]
    metadata_only: bool = False
    label_selector: str = ""

    @property
    def filters(self) -> dict[str, str]:
        return {"labelSelector": self.label_selector} if self.label_selector else {}


class Informer(Generic[T]):
    """Lists a resource once and, if asked to, keeps the list current with a watch."""

    def __init__(self, client: KubeClient, spec: ListSpec[T], namespace: str | None) -> None:
        self.resource = spec.resource
        self.namespace = namespace if spec.resource.namespaced else None
        self.error: GputopError | None = None
        self.listed = False
        self.malformed: set[str] = set()
        self.revision = 0
        """Grows whenever the objects or the error change."""
        self._client, self._spec = client, spec
        self._items: dict[str, T] = {}
        self._resource_version: str | None = None
        self._first_list: Future[None] = Future()

    def start(self, watch_until: threading.Event | None = None) -> "Informer[T]":
        """Lists in the background. With an event, it goes on to watch until that is set."""
        self._first_list = spawn(self._list)
        if watch_until:
            spawn(self._run, watch_until)
        return self

    def items(self) -> list[T] | None:
        """Waits for the first list. Returns None if no list has succeeded yet."""
        self._first_list.result()
        return list(self._items.copy().values()) if self.listed else None

    def _convert(self, api_object: object) -> T:
        try:
            return self._spec.convert(api_object)
        except UNREADABLE as error:
            raise ValueError(error) from error

    def _list(self) -> None:
        spec = self._spec
        try:
            listing = self._client.list(
                self.resource, self.namespace, spec.api_type, self._convert, spec.metadata_only, **spec.filters
            )
        except GputopError as error:
            self._set_error(error)
            return
        self._items, self.malformed = {item.uid: item for item in listing.items}, set(listing.malformed)
        self._resource_version, self.listed, self.error = listing.version, True, None
        self.revision += 1

    def _set_error(self, error: GputopError | None) -> None:
        changed, self.error = str(error) != str(self.error), error
        self.revision += changed

    def _run(self, stopped: threading.Event) -> None:
        self._first_list.result()
        failures = 0
        while not stopped.is_set():
            started = time.monotonic()
            try:
                if self._resource_version is not None:
                    self._watch(self._resource_version, stopped)
                elif failures or self.listed:
                    self._list()
            except Exception as error:  # A dead thread would leave a frozen view that looks current.
                log.info("the watch of %s failed", self.resource, exc_info=True)
                self._set_error(GputopError(f"the watch of {self.resource} failed ({type(error).__name__}: {error})"))
            if self._resource_version is not None and self.error is None and time.monotonic() - started > 1:
                failures = 0
                continue
            failures += 1
            denied = has_status(self.error, 403, 404) and not self.listed
            pause = _DENIED_PAUSE_SECONDS if denied else min(_MAX_PAUSE_SECONDS, 0.125 * 2 ** min(failures, 8))
            stopped.wait(pause * random.uniform(0.5, 1))

    def _watch(self, resource_version: str, stopped: threading.Event) -> None:
        spec = self._spec
        events = self._client.watch(
            self.resource,
            self.namespace,
            spec.api_type,
            self._convert,
            resource_version,
            spec.metadata_only,
            **spec.filters,
        )
        try:
            for event in events:
                if stopped.is_set():
                    return
                self._resource_version = event.version
                self._set_error(None)
                if event.item is not None:
                    self._items[event.uid] = event.item
                elif event.uid:
                    self._items.pop(event.uid, None)
                if event.malformed:
                    self.malformed = self.malformed | {event.malformed}
                self.revision += bool(event.uid)
        except GputopError as error:
            log.info("watch of %s: %s", self.resource, error)
            # 504 is how a restored or lagging server says that our version is ahead of its own.
            if has_status(error, 410, 504):
                self._resource_version = None
            elif has_status(error, 403, 405):  # We may list but not watch, so poll.
                stopped.wait(_MAX_PAUSE_SECONDS)
                self._resource_version = None
            else:
                self._set_error(error)
