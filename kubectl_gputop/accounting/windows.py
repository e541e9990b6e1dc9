"""Tells from a store's summary of each window what time a series covers.

A summary serves for a window that a series fills. Where a series begins, ends or has a gap, its samples are needed as
they were scraped. No instant selector decides how long a series lasted, since a sample lingers there for five minutes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from kubectl_gputop.model.history import Point
from kubectl_gputop.model.ledger import Interval
from kubectl_gputop.model.samples import FRESH_SECONDS, MAX_SCRAPE_SECONDS

LabelSet = frozenset[tuple[str, str]]
WindowValues = dict[LabelSet, dict[float, float]]
"""For each series, a value for each window."""
SeriesByWindow = dict[float, set[LabelSet]]
PodLabel = tuple[str, str]
"""The label that names a series' pod, and its value."""

USUAL_SCRAPE_SECONDS = 60
_NEARLY_FULL = 0.98
_MIN_SAMPLES = 3
_MIN_FULL_WINDOWS = 3


class Spacing(NamedTuple):
    """The seconds between one scrape job's samples, and between the points that the store's summaries count."""

    scrape: float
    counted: float


def spacing_of(times: Sequence[float]) -> float | None:
    """Return the time between scrapes that these samples show, if they show it."""
    spacing = median_low([later - earlier for earlier, later in pairwise(times)] or [math.inf])
    return spacing if spacing <= 1.1 * MAX_SCRAPE_SECONDS else None


class SampleCounts:
    """How many samples one metric's series have in the windows of a chunk, and in one more on each side."""

    def __init__(self, counts: WindowValues, windows: range, spacings: Mapping[str, Spacing]) -> None:
        self.counts, self.windows, self._width = counts, windows, windows.step
        self.scrape_jobs = {key: dict(key).get("job", "") for key in counts}
        by_job = defaultdict(list)
        for key, job in self.scrape_jobs.items():
            by_job[job].append(counts[key])
        self._scrape_seconds = {job: spacing.scrape for job, spacing in spacings.items()}
        # If all series are short, the fullest window is far from full.
        least = {job: _NEARLY_FULL * self._width / spacing.counted for job, spacing in spacings.items()}
        fullest = {job: _fullest_count(rows) for job, rows in by_job.items()}
        self._full = {job: count if count >= least.get(job, math.inf) else 0 for job, count in fullest.items()}

    def fills(self, key: LabelSet, window: float) -> bool:
        counts, full = self.counts[key], self._full[self.scrape_jobs[key]]
        return 0 < full <= counts[window] and window - self._width in counts and window + self._width in counts

    def split(self, keys: Iterable[LabelSet]) -> tuple[dict[LabelSet, list[Interval]], SeriesByWindow]:
        """Return the windows that each series fills, and those for which its samples are needed."""
        filled: dict[LabelSet, list[Interval]] = defaultdict(list)
        irregular: SeriesByWindow = defaultdict(set)
        for key in keys:
            for window in self.counts[key].keys() & self.windows:
                if self.fills(key, window):
                    filled[key].append((window - self._width, window))
                else:
                    irregular[window].add(key)
        return filled, irregular

    def covered(self, key: LabelSet, window: float, points: Sequence[Point]) -> list[Interval]:
        """Return the time that the samples of one window stand for, whatever their values."""
        starts, ends = self.edges(key, window, points)
        breaks = [index for index in range(1, len(starts)) if starts[index] != ends[index - 1]]
        return [(starts[first], ends[after - 1]) for first, after in pairwise([0, *breaks, len(starts)])]

    def edges(self, key: LabelSet, window: float, points: Sequence[Point]) -> tuple[list[float], list[float]]:
        """Return when each sample begins and ends to count. It stands for one scrape, or until the next sample."""
        times, counts = [time for time, _ in points], self.counts[key]
        scrape = self._scrape_seconds_of(self.scrape_jobs[key], times)
        # One failed scrape is no outage, and a sample stays fresh as long as it does for the other commands.
        reach = max(2.5 * scrape, FRESH_SECONDS + 1)
        starts = list(times)
        ends = [later if later - time < reach else time + scrape for time, later in pairwise(times)]
        ends.append(times[-1] + scrape)
        # Where the series goes on in the next window, the two meet at the boundary.
        if window - self._width in counts and times[0] - (window - self._width) < reach - scrape:
            starts[0] = window - self._width
        if window + self._width in counts and window - times[-1] < reach - scrape:
            ends[-1] = window
        return starts, ends

    def _scrape_seconds_of(self, job: str, times: Sequence[float]) -> float:
        """Return the time between scrapes. It may have changed, so a series' own samples count if there are a few."""
        own = spacing_of(times) if len(times) >= _MIN_SAMPLES else None
        return own or self._scrape_seconds.get(job) or spacing_of(times) or USUAL_SCRAPE_SECONDS


def _fullest_count(rows: Sequence[dict[float, float]]) -> float:
    """Return the most samples that one scrape job's series have in a window, or 0 if too few windows agree."""
    frequencies: Counter[float] = Counter()
    for row in rows:
        frequencies.update(row.values())
    full = max(frequencies, default=0)
    if frequencies[full - 1] > frequencies[full]:  # Jitter moves a sample across a boundary now and then.
        full -= 1
    windows = {window for row in rows for window, count in row.items() if count >= full}
    return full if len(windows) >= _MIN_FULL_WINDOWS else 0
