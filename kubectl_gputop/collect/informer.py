"""Keeps a local copy of all objects of one resource, as client-go's informers do."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from kubectl_gputop.collect.thread_errors import as_cause
from kubectl_gputop.discovery.api_types import strictly
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.kube.client import KubeClient, WatchEvent
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.threads import spawn

# On a quiet cluster, the only proof that a watch is alive is that the server ends it on time. So watches are short.
_WATCH_SECONDS = 15.0
# After a failure, a still shorter watch gets that proof quickly.
_PROBE_SECONDS = 2.0
# Without proof for this long the objects are stale, whatever the informer's thread is doing.
_MAX_SILENCE_SECONDS = 25.0
# A server that shuts down closes its watches early too, so it takes a few in a row to make an error.
_MAX_EARLY_CLOSES = 3
_MIN_PAUSE_SECONDS = 0.125
_MAX_PAUSE_SECONDS = 8.0
_POLL_SECONDS = 8.0
_UNINSTALLED_PAUSE_SECONDS = 15.0
_DENIED_PAUSE_SECONDS = 60.0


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
    field_selector: str = ""

    @property
    def filters(self) -> dict[str, str]:
        filters = {"labelSelector": self.label_selector, "fieldSelector": self.field_selector}
        return {name: value for name, value in filters.items() if value}


Locate = Callable[[Resource], Resource | None]
"""Asks a fresh API discovery where a resource's kind is served now. It returns None for an uninstalled kind."""


class Informer(Generic[T]):
    """List a resource once and, if asked to, keeps the list current with a watch.

    An error is cleared only by proof that the objects are current: a list, an event, or a watch that ends on time.
    """

    def __init__(self, client: KubeClient, spec: ListSpec[T], namespace: str | None) -> None:
        self.resource, self.filters = spec.resource, spec.filters
        self.namespace = namespace if spec.resource.namespaced else None
        self.error: GputopError | None = None
        self.listed = False
        self.malformed: set[str] = set()
        self.revision = 0
        """Grows whenever the objects or the error change."""
        self._client, self._spec, self._convert = client, spec, strictly(spec.convert)
        self._items: dict[str, T] = {}
        self._resource_version: str | None = None
        """Where the next watch starts. None if a list has to come first."""
        self._confirmed_at = time.monotonic()
        self._failures = 0
        self._locate: Locate | None = None
        self._first_list: Future[None] = Future()

    def list_once(self) -> None:
        """List in the background."""
        self._first_list = spawn(self._list)

    def list_and_watch(self, stopped: threading.Event, locate: Locate) -> None:
        """List in the background, and go on to watch until the event is set."""
        self._locate = locate
        self.list_once()
        spawn(self._run, stopped)

    def items(self) -> list[T] | None:
        """Wait for the first list. Return None if no list has succeeded yet."""
        self._first_list.result()
        return list(self._items.copy().values()) if self.listed else None

    @property
    def awaits_first_list(self) -> bool:
        return not self._first_list.done()

    def stale_cause(self) -> GputopError | None:
        """Return why the objects may be out of date. What we were never allowed to list is only missing."""
        if error := self.error:
            return None if self._is_denied else error
        if self.listed and time.monotonic() - self._confirmed_at > _MAX_SILENCE_SECONDS:
            return GputopError(f"the watch of {self.resource} has been silent for over {_MAX_SILENCE_SECONDS:g}s.")
        return None

    @property
    def _is_denied(self) -> bool:
        return not self.listed and has_status(self.error, 403)

    def _run(self, stopped: threading.Event) -> None:
        self._first_list.result()
        while not stopped.is_set():
            if self._resource_version is not None:
                pause = self._watch(self._resource_version, stopped)
            elif self.error:
                pause = _DENIED_PAUSE_SECONDS if self._is_denied else self._back_off()
            else:
                pause = _UNINSTALLED_PAUSE_SECONDS
            # This thread can outlive its factory, so its jitter leaves the process's shared generator alone.
            if not stopped.wait(pause * random.SystemRandom().uniform(0.5, 1)) and self._resource_version is None:
                self._list()

    def _back_off(self) -> float:
        """Count a failure, and return the pause before the next attempt."""
        self._failures += 1
        return min(_MAX_PAUSE_SECONDS, _MIN_PAUSE_SECONDS * 2.0 ** min(self._failures, 8))

    def _list(self) -> None:
        spec = self._spec
        try:
            listing = self._client.list(
                self.resource, self.namespace, spec.api_type, self._convert, spec.metadata_only, **spec.filters
            )
            self._replace({item.uid: item for item in listing.items}, set(listing.malformed), listing.version)
        except Exception as error:
            self._fail(as_cause(error, f"the list of {self.resource}"))

    def _replace(self, items: dict[str, T], malformed: set[str], resource_version: str | None) -> None:
        self._items, self.malformed, self._resource_version = items, malformed, resource_version
        self._confirmed_at, self.listed = time.monotonic(), True
        self.revision += 1
        self._set_error(None)

    def _watch(self, resource_version: str, stopped: threading.Event) -> float:
        """Run one watch to its end, and return the pause before the next request."""
        spec, started, has_events = self._spec, time.monotonic(), False
        seconds = _PROBE_SECONDS if self._failures else _WATCH_SECONDS
        try:
            for event in self._client.watch(
                self.resource,
                self.namespace,
                spec.api_type,
                self._convert,
                resource_version,
                seconds,
                spec.metadata_only,
                **spec.filters,
            ):
                if stopped.is_set():
                    return 0
                self._apply(event)
                has_events = True
        except Exception as error:
            return self._handle_watch_error(as_cause(error, f"the watch of {self.resource}"))
        if time.monotonic() - started >= 0.9 * seconds:  # The server's clock may run a little faster than ours.
            self._failures = 0
            self._confirm()
            return 0
        pause = self._back_off()
        if not has_events and self._failures >= _MAX_EARLY_CLOSES:
            address = self._client.transport.address
            self._set_error(GputopError(f"{address} closes each watch of {self.resource} early, without an event."))
        return pause

    def _apply(self, event: WatchEvent[T]) -> None:
        if event.item is not None:
            self._items[event.uid] = event.item
        elif event.uid:
            self._items.pop(event.uid, None)
        if event.malformed:
            self.malformed = self.malformed | {event.malformed}
        self._resource_version = event.version
        self.revision += bool(event.uid)
        self._confirm()

    def _handle_watch_error(self, error: GputopError) -> float:
        if has_status(error, 403, 405):  # We may list but not watch, so poll.
            self._resource_version = None
            return _POLL_SECONDS
        # 504 is how a restored or lagging server says that our version is ahead of its own.
        if has_status(error, 410, 504):
            self._resource_version = None
        else:
            self._fail(error)
        return self._back_off()

    def _fail(self, error: GputopError) -> None:
        """Keep the error, unless it is a 404 and API discovery confirms that the kind has been uninstalled."""
        if self._locate and has_status(error, 404):
            resource = self._locate(self.resource)
            if resource is None:
                self._replace({}, set(), None)
                return
            if resource.version != self.resource.version:  # An upgrade has moved the kind to another version.
                self.resource, self._resource_version = resource, None
        self._set_error(error)

    def _confirm(self) -> None:
        self._confirmed_at = time.monotonic()
        self._set_error(None)

    def _set_error(self, error: GputopError | None) -> None:
        changed, self.error = str(error) != str(self.error), error
        self.revision += changed
