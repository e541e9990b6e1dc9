"""A slow value that a live view refreshes without waiting for it."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from kubectl_gputop.collect.thread_errors import as_cause
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.threads import spawn

T = TypeVar("T")
_GRACE_SECONDS = 0.2
_STALL_SECONDS = 10
_MAX_PAUSE_SECONDS = 15


class BackgroundCache(Generic[T]):
    """Holds the last good value of a fetch that runs on its own thread. After a failure, it backs off."""

    def __init__(self, stall_seconds: float = _STALL_SECONDS) -> None:
        self.value: T | None = None
        self.error: GputopError | None = None
        """Why the value is out of date, if it is."""
        self._running: Future[T] | None = None
        self._started_at = self._retry_at = float("-inf")
        self._failures = 0
        self._stall_seconds = stall_seconds

    @property
    def has_answer(self) -> bool:
        return self.value is not None or self.error is not None

    def refresh(self, fetch: Callable[[], T], max_age: float) -> None:
        """Starts a fetch if one is due and none is running."""
        now = time.monotonic()
        if self._running is None and (now >= self._retry_at if self.error else now - self._started_at >= max_age):
            self._started_at, self._running = now, spawn(fetch)

    def get(self, block: bool = False) -> T | None:
        """Returns the newest value. Unless told to block, it waits only a moment for a running fetch."""
        if self._running is None:
            return self.value
        if wait([self._running], None if block else _GRACE_SECONDS).done:
            self._take(self._running)
        elif time.monotonic() - self._started_at > self._stall_seconds and self.error is None:
            self.error = GputopError("the metrics source has stopped answering.")
        return self.value

    def _take(self, finished: Future[T]) -> None:
        self._running = None
        try:
            self.value, self.error, self._failures = finished.result(), None, 0
        except UsageError:
            raise
        except Exception as error:
            self.error, self._failures = as_cause(error, "reading the metrics"), self._failures + 1
            self._retry_at = time.monotonic() + min(_MAX_PAUSE_SECONDS, 2 ** min(self._failures, 8))
