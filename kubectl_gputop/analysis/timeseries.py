"""Arithmetic on the points of one device. Windows follow the scrape interval that the points themselves show."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean, median_low
from typing import NamedTuple

from kubectl_gputop.model.history import Point, TimeSeries
from kubectl_gputop.model.samples import FRESH_SECONDS, MAX_SCRAPE_SECONDS

FINE_STEP_SECONDS = 30
"""dcgm-exporter collects this often, so a shorter step shows nothing new."""
MIN_WINDOW_POINTS = 3
_BURST_POINTS = 40


class Window(NamedTuple):
    """The newest points of a device, as many as it takes to stand for some length of time."""

    points: Sequence[Point]
    complete: bool
    """If false, there were fewer. They may still clear a subject, but they prove no fault."""

    @property
    def values(self) -> list[float]:
        return [value for _, value in self.points]


def merge(all_series: Sequence[TimeSeries]) -> list[Point]:
    """Merge one device's series. It has several when a label changes, such as its pod's name."""
    if len(all_series) == 1:
        return all_series[0].points
    # Sorted, the largest value of a moment comes last and stays.
    return list(dict(sorted(point for series in all_series for point in series.points)).items())


def point_interval(points: Sequence[Point], step: float) -> float:
    """Return the usual time between points: the step, or the scrape interval if that is longer. Gaps do not count."""
    spacings = [later - earlier for (earlier, _), (later, _) in pairwise(points)]
    if not spacings:
        return step
    # An interval that is no multiple of the step shows as two spacings in turn.
    longest_usual = median_low(spacings) + step + 1
    return max(step, min(MAX_SCRAPE_SECONDS, fmean([spacing for spacing in spacings if spacing <= longest_usual])))


def longest_silence(points: Sequence[Point], step: float) -> float:
    """Return the longest silence that is only a slow scrape, and not a gap."""
    return max(FRESH_SECONDS, step, 1.5 * point_interval(points, step)) + 1


def latest_window(points: Sequence[Point], step: float, seconds: float) -> Window:
    """Take the newest `seconds` worth of points. It reaches back over a gap, so fetch more than `seconds`."""
    needed = max(MIN_WINDOW_POINTS, math.ceil(seconds / point_interval(points, step) - 0.5))
    return Window(points[-needed:], len(points) >= needed)


def covered_seconds(points: Sequence[Point], step: float, start: float, end: float) -> float:
    """Return how much of the time from `start` to `end` has samples."""
    longest, interval = longest_silence(points, step), point_interval(points, step)
    covered, previous = 0.0, start
    for time, _ in points:
        if time > start:
            covered += time - previous if time - previous <= longest else interval
            previous = time
    return min(end - start, covered + (end - previous if covered and end - previous <= longest else 0))


def percentile(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[round(fraction * (len(values) - 1))]


def works_in_bursts(duties: Sequence[float], idle_below: float) -> bool:
    pauses = 3 * sum(duty <= idle_below for duty in duties) >= len(duties)
    return pauses or percentile(duties, 0.8) - percentile(duties, 0.2) >= _BURST_POINTS


def bucket_means(points: Iterable[Point], start: float, end: float, count: int) -> tuple[float | None, ...]:
    buckets: list[list[float]] = [[] for _ in range(count)]
    width = (end - start) / count
    for time, value in points:
        if time > start:
            buckets[min(count - 1, int((time - start - 0.5) // width))].append(value)
    return tuple(fmean(bucket) if bucket else None for bucket in buckets)


def bridge_gaps(values: Sequence[float | None], max_gap: int) -> tuple[float | None, ...]:
    """Let each value stand for up to `max_gap` unknown ones after it, as a sample does while it is fresh."""
    filled, last, age = [], None, 0
    for value in values:
        last, age = (last, age + 1) if value is None else (value, 0)
        filled.append(last if age <= max_gap else None)
    return tuple(filled)
