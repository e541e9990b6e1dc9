"""A slow value that a live view refreshes without waiting for it."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from kubectl_gputop.collect.thread_errors import as_cause
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.threads import spawn

T = TypeVar("T")
GRACE_SECONDS = 0.2
_STALL_SECONDS = 10
_MAX_PAUSE_SECONDS = 15


class BackgroundCache(Generic[T]):
    """Holds the last good value of a fetch that runs on its own thread. After a failure, it backs off."""

    def __init__(self, stall_seconds: float = _STALL_SECONDS, activity: str = "reading the metrics") -> None:
        self.value: T | None = None
        self.error: GputopError | None = None
        """Why the value is out of date, if it is."""
        self._running: Future[T] | None = None
        self._started_at = self._retry_at = -math.inf
        self._failures = 0
        self._stall_seconds, self._activity = stall_seconds, activity

    @property
    def is_fetching(self) -> bool:
        return self._running is not None

    def refresh(self, fetch: Callable[[], T], max_age: float) -> bool:
        """Start a fetch if one is due and none is running, and tell whether it did."""
        now = time.monotonic()
        if self._running or (now < self._retry_at if self.error else now - self._started_at < max_age):
            return False
        self._started_at, self._running = now, spawn(fetch)
        return True

    def get(self, block: bool = False) -> T | None:
        """Return the newest value. Wait for the first fetch to its end, and for a later one only a moment."""
        is_first = self.value is None and self.error is None
        return self.get_within(None if block or is_first else GRACE_SECONDS)

    def get_within(self, seconds: float | None) -> T | None:
        """Return the newest value, after waiting at most this long for a running fetch."""
        if self._running is None:
            return self.value
        if wait([self._running], seconds).done:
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
            self.error, self._failures = as_cause(error, self._activity), self._failures + 1
            self._retry_at = time.monotonic() + min(_MAX_PAUSE_SECONDS, 2 ** min(self._failures, 8))
