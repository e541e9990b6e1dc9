"""Arithmetic on intervals of time, and on what was measured in them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from kubectl_gputop.model.ledger import Interval


class Measurement(NamedTuple):
    """An interval in which a series had samples, with their means. `busy` and `idle` are fractions of that time."""

    start: float
    end: float
    busy: float | None = None
    """None if the samples tell no duty."""
    idle: float = 0
    watts: float | None = None


def union(intervals: Iterable[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif end > start:
            merged.append((start, end))
    return merged


def intersect(intervals: Iterable[Interval], others: Sequence[Interval]) -> list[Interval]:
    return [
        (max(start, other_start), min(end, other_end))
        for start, end in intervals
        for other_start, other_end in others
        if max(start, other_start) < min(end, other_end)
    ]


def before(intervals: Iterable[Interval], time: float) -> list[Interval]:
    return intersect(intervals, [(-math.inf, time)])


def subtract(intervals: Iterable[Interval], others: Iterable[Interval]) -> list[Interval]:
    return intersect(intervals, gaps([(-math.inf, -math.inf), *union(others), (math.inf, math.inf)]))


def gaps(ordered: Sequence[Interval]) -> list[Interval]:
    return [(earlier[1], later[0]) for earlier, later in pairwise(ordered)]


def total_seconds(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end in intervals)


def count_once(measurements: Iterable[Measurement]) -> list[Measurement]:
    """Put one device's measurements in order. Where copies overlap, as those of an HA pair do, their mean counts."""
    ordered = sorted(measurements, key=lambda measurement: measurement.start)
    if all(earlier.end <= later.start for earlier, later in pairwise(ordered)):
        return ordered
    return list(_without_overlaps(ordered))


def _without_overlaps(ordered: Sequence[Measurement]) -> Iterator[Measurement]:
    copies: list[Measurement] = []
    position = 0
    for start, end in pairwise(sorted({edge for measurement in ordered for edge in measurement[:2]})):
        while position < len(ordered) and ordered[position].start <= start:
            copies.append(ordered[position])
            position += 1
        if copies := [copy for copy in copies if copy.end > start]:
            duties = [(copy.busy, copy.idle) for copy in copies if copy.busy is not None]
            powers = [copy.watts for copy in copies if copy.watts is not None]
            busy, idle = map(fmean, zip(*duties, strict=True)) if duties else (None, 0)
            yield Measurement(start, end, busy, idle or 0, fmean(powers) if powers else None)


def coalesce(ordered: Iterable[Measurement], bucket_seconds: float, cuts: Sequence[float] = ()) -> list[Measurement]:
    """Join neighbours within a bucket, so that memory does not grow with the period. None are joined across a cut."""
    joined: list[Measurement] = []
    for current in ordered:
        last = joined[-1] if joined else None
        if (
            last
            and last.end == current.start
            and current.end <= (last.start // bucket_seconds + 1) * bucket_seconds
            and not any(last.start < cut <= current.start for cut in cuts)
            and (last.busy is None, last.watts is None) == (current.busy is None, current.watts is None)
        ):
            weight = (current.end - current.start) / (current.end - last.start)
            busy, idle, watts = (
                None if old is None or new is None else old + (new - old) * weight
                for old, new in zip(last[2:], current[2:], strict=True)
            )
            joined[-1] = Measurement(last.start, current.end, busy, idle or 0, watts)
        else:
            joined.append(current)
    return joined
