"""Arithmetic on stretches of time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

Span = tuple[float, float]


class Stretch(NamedTuple):
    """A time during which a series had samples, with their means. `busy` and `idle` are fractions of that time."""

    start: float
    end: float
    busy: float | None = None
    """None if the samples tell no duty."""
    idle: float = 0
    watts: float | None = None


def union(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif end > start:
            merged.append((start, end))
    return merged


def spans_of(stretches: Iterable[Stretch]) -> list[Span]:
    return union(stretch[:2] for stretch in stretches)


def intersect(spans: Iterable[Span], others: Sequence[Span]) -> list[Span]:
    return [
        (max(start, other_start), min(end, other_end))
        for start, end in spans
        for other_start, other_end in others
        if max(start, other_start) < min(end, other_end)
    ]


def subtract(spans: Iterable[Span], others: Iterable[Span]) -> list[Span]:
    edges = [float("-inf"), *(edge for span in union(others) for edge in span), float("inf")]
    return intersect(spans, list(zip(edges[::2], edges[1::2], strict=True)))


def gaps(spans: Sequence[Span]) -> list[Span]:
    return [(before[1], after[0]) for before, after in pairwise(spans)]


def seconds(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)


def count_once(stretches: Iterable[Stretch]) -> list[Stretch]:
    """Puts one device's stretches in order. Where copies overlap, as those of an HA pair do, their mean counts."""
    ordered = sorted(stretches, key=lambda stretch: stretch.start)
    if all(before.end <= after.start for before, after in pairwise(ordered)):
        return ordered
    return list(_without_overlaps(ordered))


def _without_overlaps(ordered: Sequence[Stretch]) -> Iterator[Stretch]:
    copies: list[Stretch] = []
    position = 0
    for start, end in pairwise(sorted({edge for stretch in ordered for edge in stretch[:2]})):
        while position < len(ordered) and ordered[position].start <= start:
            copies.append(ordered[position])
            position += 1
        if copies := [copy for copy in copies if copy.end > start]:
            duties = [(copy.busy, copy.idle) for copy in copies if copy.busy is not None]
            powers = [copy.watts for copy in copies if copy.watts is not None]
            busy, idle = map(fmean, zip(*duties, strict=True)) if duties else (None, 0)
            yield Stretch(start, end, busy, idle or 0, fmean(powers) if powers else None)


def coalesce(ordered: Iterable[Stretch], bucket_seconds: float) -> list[Stretch]:
    """Joins neighbours within a bucket, so that memory does not grow with the period."""
    joined: list[Stretch] = []
    for stretch in ordered:
        last = joined[-1] if joined else None
        if (
            last
            and last.end == stretch.start
            and stretch.end <= (last.start // bucket_seconds + 1) * bucket_seconds
            and (last.busy is None, last.watts is None) == (stretch.busy is None, stretch.watts is None)
        ):
            weight = (stretch.end - stretch.start) / (stretch.end - last.start)
            busy, idle, watts = (
                None if old is None or new is None else old + (new - old) * weight
                for old, new in zip(last[2:], stretch[2:], strict=True)
            )
            joined[-1] = Stretch(last.start, stretch.end, busy, idle or 0, watts)
        else:
            joined.append(stretch)
    return joined
