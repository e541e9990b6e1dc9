"""This module fetches one view's frames in the background."""

import threading
import time
from collections.abc import Callable

from kubectl_gputop.model.jobs import JobKey
from kubectl_gputop.threads import spawn
from kubectl_gputop.tui.frame import Frame

Fetch = Callable[[JobKey | None], Frame]
"""This function returns a frame, with the history of the job in focus."""
_HISTORY_POLL_SECONDS = 0.25
_MIN_PAUSE_SECONDS = 0.05


class Feed:
    """A feed delivers a new frame at each interval, until it is stopped or has delivered an error."""

    def __init__(self, fetch: Fetch, interval: float, deliver: Callable[[Frame | Exception], None]) -> None:
        self.focus: JobKey | None = None
        self._fetch, self._interval, self._deliver = fetch, interval, deliver
        self._stopped, self._wake_up = threading.Event(), threading.Event()

    def start(self, at_once: bool) -> None:
        spawn(self._run, 0 if at_once else self._interval)

    def wake(self) -> None:
        self._wake_up.set()

    def stop(self) -> None:
        self._stopped.set()
        self.wake()

    def _wait(self, seconds: float) -> bool:
        self._wake_up.wait(seconds)
        self._wake_up.clear()
        return not self._stopped.is_set()

    def _run(self, pause: float) -> None:
        try:
            while self._wait(pause):
                started, focus = time.monotonic(), self.focus
                frame = self._fetch(focus)
                self._deliver(frame)
                if _awaits_history(frame, focus):
                    pause = _HISTORY_POLL_SECONDS
                else:
                    pause = max(_MIN_PAUSE_SECONDS, self._interval - (time.monotonic() - started))
        except Exception as error:
            if not self._stopped.is_set():
                self._deliver(error)


def _awaits_history(frame: Frame, focus: JobKey | None) -> bool:
    """Say whether the history of the job in focus is still on its way. After a warning it may never come."""
    return not frame.header.warnings and any(job.key == focus and not job.history for job in frame.jobs)
