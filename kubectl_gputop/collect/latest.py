"""A slow answer that a live view must not wait for."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.threads import spawn

T = TypeVar("T")
_GRACE_SECONDS = 0.2
_STALL_SECONDS = 10
_MAX_PAUSE_SECONDS = 15


class BackgroundCache(Generic[T]):
    """The first fetch is waited for. Later ones run in the background, and the last good value outlives a failure."""

    def __init__(self) -> None:
        self.value: T | None = None
        self.error: GputopError | None = None
        self._running: Future[T] | None = None
        self._started_at = self._retry_at = float("-inf")
        self._failures = 0

    def start(self, fetch: Callable[[], T], every: float) -> None:
        now = time.monotonic()
        if self._running is None and (now >= self._retry_at if self.error else now - self._started_at >= every):
            self._started_at, self._running = now, spawn(fetch)

    def get(self, fetch: Callable[[], T], every: float, patient: bool | None = None) -> T | None:
        """`patient` says whether to wait for a fetch that is under way."""
        self.start(fetch, every)
        if self._running is None:
            return self.value
        if patient is None:
            patient = self.value is None and self.error is None
        if wait([self._running], None if patient else _GRACE_SECONDS).done:
            self._take(self._running)
        elif time.monotonic() - self._started_at > _STALL_SECONDS and self.error is None:
            self.error = GputopError("the metrics source has stopped answering.")
        return self.value

    def _take(self, done: Future[T]) -> None:
        self._running = None
        try:
            self.value, self.error, self._failures = done.result(), None, 0
        except UsageError:
            raise
        except GputopError as error:
            self.error, self._failures = error, self._failures + 1
            self._retry_at = time.monotonic() + min(_MAX_PAUSE_SECONDS, 2 ** min(self._failures, 8))
