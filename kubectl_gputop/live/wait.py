"""Asks a question again and again, until more waiting could not change the answer."""

import time
from collections.abc import Callable

from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.live.caches import SnapshotCache
from kubectl_gputop.live.question import Question
from kubectl_gputop.model.errors import NotFoundError
from kubectl_gputop.model.results import R

_POLL_SECONDS = 2
# Someone is waiting, so samples are read more often than in a live view.
_READ_SECONDS = 3


def wait_for_answer(
    collector: Collector,
    question: Question[R],
    is_final: Callable[[R], bool],
    seconds: float,
    on_progress: Callable[[R | NotFoundError], None],
) -> R:
    """Return the first final answer, or the one at the deadline. Until then, the job need not even exist."""
    snapshots, deadline = SnapshotCache(collector, _READ_SECONDS), time.monotonic() + seconds
    while True:
        try:
            result = question.answer(snapshots.current(block=True), collector)
        except NotFoundError as error:
            if time.monotonic() >= deadline:
                raise
            on_progress(error)
        else:
            if time.monotonic() >= deadline or is_final(result):
                return result
            on_progress(result)
        time.sleep(max(0, min(_POLL_SECONDS, deadline - time.monotonic())))
