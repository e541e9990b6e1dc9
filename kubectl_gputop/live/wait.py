"""Asks a question again and again, until more waiting could not change the answer."""

import math
import time
from collections.abc import Callable
from typing import Generic

from msgspec import Struct

from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.live.caches import RuleCache, SnapshotCache
from kubectl_gputop.live.question import Question
from kubectl_gputop.model.errors import GputopError, NotFoundError
from kubectl_gputop.model.results import R

_POLL_SECONDS = 2


class Wait(Struct, Generic[R], frozen=True, kw_only=True):
    """When a wait is over."""

    is_final: Callable[[R], bool]
    seconds: float
    appear_seconds: float = math.inf
    """For this long, the job need not exist."""
    read_seconds: float | None = None
    """The time between reads of samples, if it is not that of a live view."""


def wait_for_answer(
    collector: Collector, question: Question[R], wait: Wait[R], on_progress: Callable[[R | GputopError], None]
) -> R:
    """Return the first final answer, or the one at the deadline. Once it has begun, no failing server ends it."""
    snapshots, started = SnapshotCache(collector, wait.read_seconds), time.monotonic()
    rules, deadline = RuleCache(snapshots), started + wait.seconds
    while True:
        try:
            result = question.function(snapshots.current(block=bool(wait.read_seconds)), collector, rules.evaluate)
        except NotFoundError as error:
            if time.monotonic() >= min(deadline, started + wait.appear_seconds):
                raise
            on_progress(error)
        else:
            if wait.is_final(result) or time.monotonic() >= deadline:
                return result
            on_progress(result)
        time.sleep(max(0, min(_POLL_SECONDS, deadline - time.monotonic())))
