"""Joins what kube-state-metrics and the exporters say of one pod name into a record for each pod."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from kubectl_gputop.accounting.prometheus.chunks import Grid
from kubectl_gputop.accounting.prometheus.devices import Tenancy
from kubectl_gputop.accounting.prometheus.kube_state import PodLife
from kubectl_gputop.accounting.prometheus.requests import count_requests
from kubectl_gputop.accounting.prometheus.spans import Span, intersect, spans_of, subtract, union
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.ledger import Bucket, Hours, PodRecord
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS
from kubectl_gputop.model.units import HOUR

_ALWAYS = (-math.inf, math.inf)


class Holding(Struct, kw_only=True):
    """One pod's GPUs over time, and the devices' samples that belong to it."""

    uid: str | None
    life: PodLife | None = None
    gpus: list[tuple[Span, float]] = []
    shares: list[tuple[Span, float]] = []
    devices: list[tuple[Tenancy, list[Span]]] = []


def requested_spans(life: PodLife) -> list[Span]:
    """When a pod's requests held GPUs. With the same uid on both sides, a gap is kube-state-metrics' own."""
    spans = intersect(life.listed, [(-math.inf, life.ended_at)]) if life.node else []
    return [(spans[0][0], spans[-1][1])] if spans and life.uid else spans


def holdings_of(
    lives: Sequence[PodLife], tenancies: Sequence[Tenancy], readable: list[Span], gpu_resources: tuple[str, ...]
) -> list[Holding]:
    """`lives` and `tenancies` are those of one namespace and name."""
    lives = sorted((life for life in lives if life.listed), key=lambda life: life.listed[0])
    holdings = {life.uid: Holding(uid=life.uid, life=life) for life in lives}
    on_devices = [(tenancy, union([*spans_of(tenancy.stretches), *tenancy.outages])) for tenancy in tenancies]
    settled: list[Span] = []
    for life, successor in zip(lives, [*lives[1:], None], strict=False):
        # The last sample of a pod counts for one more interval, into which the next pod of its name may fall.
        until = successor.listed[0][0] if successor else math.inf
        spans = intersect(intersect(requested_spans(life), [(-math.inf, until)]), readable)
        gpus, shares = count_requests(life.containers, life.init_containers, life.sidecars, gpu_resources)
        holding = holdings[life.uid]
        holding.devices = [(tenancy, spans) for tenancy, present in on_devices if intersect(present, spans)]
        if holding.devices and all(tenancy.is_share for tenancy, _ in holding.devices):  # Time-slicing keeps the name.
            gpus, shares = 0, gpus + shares
        holding.gpus = [(span, gpus) for span in spans if gpus]
        holding.shares = [(span, shares) for span in spans if shares]
        settled += [*spans, *intersect([(life.ended_at, life.listed[-1][1])], [_ALWAYS])]

    edges = {edge for span in settled for edge in span}
    for tenancy, present in on_devices:
        for span in subtract(intersect(present, readable), settled):
            # The two sources are scraped at different moments, so they disagree a little on each start and end.
            if span[1] - span[0] <= MAX_SCRAPE_SECONDS and edges.intersection(span):
                continue
            for uid, part in _by_uid(span, tenancy.key.uid, lives):
                holding = holdings.setdefault(uid, Holding(uid=uid))
                (holding.shares if tenancy.is_share else holding.gpus).append((part, 1))
                holding.devices.append((tenancy, [part]))
    return [holding for holding in holdings.values() if holding.gpus or holding.shares]


def _by_uid(span: Span, uid: str | None, lives: Sequence[PodLife]) -> Iterator[tuple[str | None, Span]]:
    """Gives time that only the exporter tells to the pods that kube-state-metrics lists in it or right beside it."""
    start, end = span
    near = [
        life
        for life in lives
        if life.listed[0][0] - MAX_SCRAPE_SECONDS <= end
        and start <= min(life.ended_at, life.listed[-1][1]) + MAX_SCRAPE_SECONDS
    ]
    if uid or not near:
        yield uid, span
        return
    handovers = [-math.inf, *(life.listed[0][0] for life in near[1:]), math.inf]
    for position, life in enumerate(near):
        for part in intersect([span], [(handovers[position], handovers[position + 1])]):
            yield life.uid, part


def record_of(
    pod: PodKey, holding: Holding, owners: tuple[tuple[str, str], ...] | None, grid: Grid, with_timeline: bool
) -> PodRecord:
    width = grid.bucket_seconds
    held: dict[float, float] = defaultdict(float)
    sampled: dict[float, float] = defaultdict(float)
    busy: dict[float, float] = defaultdict(float)
    idle, joules = 0.0, None
    for (start, end), gpus in holding.gpus:
        for bucket, length in _by_bucket(start, end, width):
            held[bucket] += length * gpus
    for tenancy, spans in holding.devices:
        for span_start, span_end in () if tenancy.is_share else spans:
            for start, end, duty, idle_fraction, watts in tenancy.stretches:
                if end <= span_start or start >= span_end:
                    continue
                for bucket, length in _by_bucket(max(start, span_start), min(end, span_end), width):
                    if watts is not None:
                        joules = (joules or 0) + watts * length
                    if duty is not None:
                        sampled[bucket] += length
                        busy[bucket] += length * duty
                        idle += length * idle_fraction

    # A pod may see more cards than it requested. Then their mean speaks for those that it held.
    parts = {bucket: min(1, held[bucket] / sampled[bucket]) if sampled[bucket] else 1 for bucket in held}
    buckets = [
        Bucket(
            max(grid.start, bucket * width),
            min(grid.end, (bucket + 1) * width),
            held[bucket] / HOUR,
            min(held[bucket], sampled[bucket]) / HOUR,
            min(held[bucket], sampled[bucket], busy[bucket] * parts[bucket]) / HOUR,
        )
        for bucket in sorted(held)
    ]
    sampled_hours, all_sampled = math.fsum(bucket.sampled for bucket in buckets), math.fsum(sampled.values())
    life, tenancies = holding.life, [tenancy for tenancy, _ in holding.devices]
    held_spans = [span for span, _ in (*holding.gpus, *holding.shares)]
    return PodRecord(
        namespace=pod[0],
        name=pod[1],
        uid=holding.uid,
        node=(life and life.node) or next((tenancy.node for tenancy in tenancies if tenancy.node), None),
        model=next((tenancy.model for tenancy in tenancies if tenancy.model), None),
        owners=owners,
        labels=life.labels if life else {},
        annotations=life.annotations if life else {},
        first_at=min(start for start, _ in held_spans),
        last_at=max(end for _, end in held_spans),
        hours=Hours(
            held=math.fsum(bucket.held for bucket in buckets),
            sampled=sampled_hours,
            busy=math.fsum(bucket.busy for bucket in buckets),
            idle=sampled_hours * min(1, idle / all_sampled) if all_sampled else 0,
            shares=math.fsum((end - start) * shares for (start, end), shares in holding.shares) / HOUR,
            energy_kwh=None if joules is None or not held else joules / HOUR / 1000,
        ),
        buckets=tuple(buckets) if with_timeline else (),
    )


def _by_bucket(start: float, end: float, width: int) -> Iterator[tuple[float, float]]:
    while start < end:
        bucket = start // width
        stop = min(end, (bucket + 1) * width)
        yield bucket, stop - start
        start = stop
