"""Tells an exporter's outage, in which a pod keeps its card, from the pod's release of the card."""

from collections.abc import Collection, Iterable, Mapping
from itertools import product

from kubectl_gputop.accounting.allocations import (
    Allocation,
    AllocationGaps,
    Silence,
    find_allocations,
    find_silences,
    mark_outages,
)
from kubectl_gputop.accounting.prometheus.chunk_queries import PARALLEL_QUERIES, SeriesSelector
from kubectl_gputop.accounting.prometheus.exporter_series import presence_selectors
from kubectl_gputop.accounting.time_intervals import gaps, subtract
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.ledger import Interval, LedgerQuery
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS
from kubectl_gputop.model.units import DAY
from kubectl_gputop.threads import gather


def read_outages(
    client: PrometheusClient, allocations: Iterable[tuple[Allocation, list[Interval]]], matchers: tuple[str, ...]
) -> None:
    """Mark the outages between an allocation's samples. Each comes with the time in which they do not matter."""
    unexplained = (
        (allocation, [gap for gap in gaps(allocation.measured()) if subtract([gap], explained)])
        for allocation, explained in allocations
    )
    _read_silences(client, find_silences(unexplained), matchers)


def _read_silences(
    client: PrometheusClient, silences: Mapping[Silence, AllocationGaps], matchers: tuple[str, ...]
) -> None:
    """Ask which cards had series during each silence, and mark the outages that this shows."""

    def read(silence: Silence) -> None:
        schema, start, end = silence
        selectors, label = presence_selectors(schema, matchers), schema.uuid_labels[0]
        if schema.covers_free_gpus:
            uuids = [(label, allocation.labels.get(label, "")) for allocation, _ in silences[silence]]
            selectors = [part for selector in selectors for part in selector.narrowed(uuids)]
        replies = [client.instant(f"count_over_time({selector}[{end - start}s])", end) for selector in selectors]
        mark_outages(schema, silences[silence], (sample.labels for reply in replies for sample in reply))

    gather(read, silences, PARALLEL_QUERIES)


def read_outages_at_edges(
    client: PrometheusClient, allocations: Collection[Allocation], period: Interval, matchers: tuple[str, ...]
) -> None:
    """Mark the outages that reach past the start or the end of the period, if the pod is on its card within a day."""
    start, end = period
    for schema, is_start in product({allocation.schema for allocation in allocations}, (True, False)):
        if not schema.covers_free_gpus:
            continue
        at_edge = {
            allocation.key: (allocation, gap)
            for allocation in allocations
            if allocation.schema is schema
            for gap in [
                (start, allocation.measurements[0].start) if is_start else (allocation.measurements[-1].end, end)
            ]
            if gap[1] - gap[0] > MAX_SCRAPE_SECONDS
        }
        duty, label = SeriesSelector(schema.metrics[Metric.DUTY], (schema.required, *matchers)), schema.uuid_labels[0]
        edge = f"count by({label})(count_over_time({duty}[{MAX_SCRAPE_SECONDS}s]))"
        reply = client.instant(edge, start + MAX_SCRAPE_SECONDS if is_start else end) if at_edge else []
        reporting = {sample.labels.get(label) for sample in reply}
        silent = [allocation for allocation, _ in at_edge.values() if allocation.labels.get(label) not in reporting]
        parts = duty.narrowed((label, allocation.labels.get(label, "")) for allocation in silent)
        beyond = (
            client.instant(f"count_over_time({part}[{DAY}s])", start if is_start else end + DAY) for part in parts
        )
        keys = [(schema, frozenset(sample.labels.items())) for reply in beyond for sample in reply]
        found = {allocation.key for allocation, _ in find_allocations(keys, LedgerQuery(start=start, end=end)).values()}
        cut = [at_edge[allocation.key] for allocation in silent if allocation.key in found]
        _read_silences(client, find_silences((allocation, [gap]) for allocation, gap in cut), matchers)
