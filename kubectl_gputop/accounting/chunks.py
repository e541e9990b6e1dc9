"""Cuts a period into chunks, which shrink when the store refuses them."""

import math
from collections.abc import Callable, Iterator

from msgspec import Struct

from kubectl_gputop.accounting.time_intervals import intersect, union
from kubectl_gputop.model.errors import GputopError, HttpError, TimedOutError, has_status
from kubectl_gputop.model.ledger import Interval, LedgerQuery, Progress
from kubectl_gputop.model.units import DAY, HOUR

CHUNK_SECONDS = DAY
MAX_FAILURES = 40
MAX_FAILURES_WITHOUT_ANSWER = 10
_MAX_BUCKETS = 200
_MIN_WINDOW_SECONDS = 900
_SHORT_BUCKETS = (15, 30, 60, 120, 180, 300, 450, 900, 1200, 1800)
_SUCCESSES_BEFORE_GROWING = 4
_FAILURES_BEFORE_SKIPPING = 4


class Grid(Struct, frozen=True, kw_only=True):
    """The period, with the windows that the store summarises and the buckets of a chart.

    Both are aligned to the epoch, as the steps of Thanos and Mimir are. A window is known by the time of its end.
    """

    start: float
    end: float
    window_seconds: int
    bucket_seconds: int

    @classmethod
    def of(cls, query: LedgerQuery) -> "Grid":
        shortest = (query.end - query.start) / _MAX_BUCKETS
        widths = _SHORT_BUCKETS if query.with_timeline else ()
        bucket = next((width for width in widths if width >= shortest), math.ceil(shortest / HOUR) * HOUR)
        window = min(HOUR, max(_MIN_WINDOW_SECONDS, bucket))
        return cls(start=query.start, end=query.end, window_seconds=window, bucket_seconds=bucket)

    def window_of(self, time: float) -> int:
        return math.ceil(time / self.window_seconds) * self.window_seconds

    @property
    def windows(self) -> range:
        first = (int(self.start // self.window_seconds) + 1) * self.window_seconds
        return range(first, self.window_of(self.end) + 1, self.window_seconds)

    def by_bucket(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """Yield the start of each bucket that an interval touches, and the seconds that lie in it."""
        width = self.bucket_seconds
        while start < end:
            bucket = start // width * width
            stop = min(end, bucket + width)
            yield bucket, stop - start
            start = stop

    def time_of(self, windows: range) -> list[Interval]:
        return intersect([(windows[0] - self.window_seconds, windows[-1])], [(self.start, self.end)])


def read_in_chunks(grid: Grid, read: Callable[[range], None], progress: Progress) -> list[Interval]:
    """Call `read` with the windows of each chunk, newest first, and return the time that could not be read.

    Stores word their limits differently, so every refusal halves the chunk. If nothing can be read, that is an error.
    """
    remaining, largest = grid.windows, CHUNK_SECONDS // grid.window_seconds
    size, failures, successes, lost_in_a_row = largest, 0, 0, 0
    missing: list[Interval] = []
    has_answer, last_error = False, None
    while remaining and failures < (MAX_FAILURES if has_answer else MAX_FAILURES_WITHOUT_ANSWER):
        chunk = remaining[-size:]
        try:
            read(chunk)
        except GputopError as error:
            if not (has_answer or _may_be_too_large(error) or len(chunk) == largest):
                raise
            failures, successes, last_error = failures + 1, 0, error
            if len(chunk) > 1:
                size = len(chunk) // 2
                continue
            # A long hole is crossed in growing strides, or it would use up the failures.
            lost_in_a_row += 1
            chunk = remaining[-(2 ** max(0, lost_in_a_row - _FAILURES_BEFORE_SKIPPING)) :]
            missing += grid.time_of(chunk)
        else:
            has_answer, successes, lost_in_a_row = True, successes + 1, 0
            if successes >= _SUCCESSES_BEFORE_GROWING and failures < MAX_FAILURES // 4:
                size, successes = min(largest, 2 * size), 0
        remaining = remaining[: -len(chunk)]
        progress(1 - len(remaining) / len(grid.windows))
    if last_error and not has_answer:
        raise last_error
    return union([*missing, *(grid.time_of(remaining) if remaining else ())])


def _may_be_too_large(error: GputopError) -> bool:
    return isinstance(error, HttpError | TimedOutError) and not has_status(error, 401, 403, 404)
