"""Fetches a view's frames in the background."""

import threading
import time
from collections.abc import Callable

from kubectl_gputop.commands.job import JobList
from kubectl_gputop.commands.node import NodeList
from kubectl_gputop.model.jobs import Focus
from kubectl_gputop.threads import spawn
from kubectl_gputop.tui.page import Frame

FetchFrame = Callable[[Focus | None], Frame]
"""Returns a frame, with the history of what is in focus."""
_HISTORY_POLL_SECONDS = 0.25
_MIN_PAUSE_SECONDS = 0.05


class Feed:
    """A feed delivers a new frame at each interval, or the error in its place, until it is stopped."""

    def __init__(self, fetch: FetchFrame, interval: float, deliver: Callable[[Frame | Exception], None]) -> None:
        self.focus: Focus | None = None
        self._fetch, self._interval, self._deliver = fetch, interval, deliver
        self._stopped, self._wake_up = threading.Event(), threading.Event()

    def wake(self) -> None:
        self._wake_up.set()

    def stop(self) -> None:
        self._stopped.set()
        self.wake()

    def _wait(self, seconds: float) -> bool:
        self._wake_up.wait(seconds)
        self._wake_up.clear()
        return not self._stopped.is_set()

    def run(self, at_once: bool) -> None:
        pause = 0 if at_once else self._interval
        while self._wait(pause):
            started, focus = time.monotonic(), self.focus
            answer: Frame | Exception
            try:
                answer = self._fetch(focus)
            except Exception as error:
                answer = error
            if not self._stopped.is_set():
                self._deliver(answer)
            if not isinstance(answer, Exception) and _awaits_history(answer, focus):
                pause = _HISTORY_POLL_SECONDS
            else:
                pause = max(_MIN_PAUSE_SECONDS, self._interval - (time.monotonic() - started))


def _awaits_history(frame: Frame, focus: Focus | None) -> bool:
    """Tell whether the history of what is in focus is still on its way. After a warning it may never come."""
    if frame.header.warnings or not isinstance(frame, JobList):
        return False
    if isinstance(frame, NodeList) and (node := frame.node(focus)):
        return not node.history
    return any(job.key == focus and not job.history for job in frame.jobs)


class NewestTaskPool:
    """Runs tasks on a few threads. While all are busy only the newest task waits, so a burst of keys starts no more."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: Callable[[], None] | None = None
        self._lock = threading.Lock()

    def submit(self, task: Callable[[], None]) -> None:
        with self._lock:
            self._waiting = task
            if self._free:
                self._free -= 1
                spawn(self._work)

    def _work(self) -> None:
        while task := self._take():
            task()

    def _take(self) -> Callable[[], None] | None:
        with self._lock:
            task, self._waiting = self._waiting, None
            if task is None:
                self._free += 1
            return task
