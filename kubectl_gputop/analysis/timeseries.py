"""Arithmetic on the points of one device."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from kubectl_gputop.model.history import Point, TimeSeries
from kubectl_gputop.model.samples import FRESH_SECONDS

FINE_STEP_SECONDS = 30
_NEEDED_COVERAGE = 0.8


def merge(all_series: Sequence[TimeSeries]) -> list[Point]:
    """One device has several series when a label changes, such as its pod's name."""
    if len(all_series) == 1:
        return all_series[0].points
    # Sorted, the largest value of a moment comes last and stays.
    return list(dict(sorted(point for series in all_series for point in series.points)).items())


def covered_seconds(points: Sequence[Point], step: float, start: float, end: float) -> float:
    """A sample is fresh for two minutes, so a shorter silence is a slow scrape and not a gap."""
    longest = max(step, FRESH_SECONDS) + 1
    covered, previous = 0.0, start
    for time, _ in points:
        if time > start:
            covered += time - previous if time - previous <= longest else step
            previous = time
    return min(end - start, covered + (end - previous if covered and end - previous <= longest else 0))


def window(points: Sequence[Point], step: float, now: float, seconds: float) -> list[float] | None:
    """The values of the last `seconds`, or None if they cover too little of it to judge by."""
    if covered_seconds(points, step, now - seconds, now) < _NEEDED_COVERAGE * seconds:
        return None
    return [value for time, value in points if time > now - seconds]


def percentile(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[round(fraction * (len(values) - 1))]


def bucket_means(points: Iterable[Point], start: float, end: float, count: int) -> tuple[float | None, ...]:
    buckets: list[list[float]] = [[] for _ in range(count)]
    width = (end - start) / count
    for time, value in points:
        if time > start:
            buckets[min(count - 1, int((time - start - 0.5) // width))].append(value)
    return tuple(fmean(bucket) if bucket else None for bucket in buckets)


def bridge_gaps(values: Sequence[float | None], max_gap: int) -> tuple[float | None, ...]:
    """Each value also stands for up to `max_gap` unknown ones after it, as a sample does while it is fresh."""
    filled, last, age = [], None, 0
    for value in values:
        last, age = (last, age + 1) if value is None else (value, 0)
        filled.append(last if age <= max_gap else None)
    return tuple(filled)
