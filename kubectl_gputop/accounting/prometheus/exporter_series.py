"""Reads from the exporters' series which pod was on which device, and what it did there."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.accounting.allocations import Allocation, find_allocations
from kubectl_gputop.accounting.duty import DutyTally, with_watts
from kubectl_gputop.accounting.prometheus.chunk_queries import Chunk, SeriesSelector, pod_scopes
from kubectl_gputop.accounting.prometheus.episodes import read_idle_intervals, read_spins
from kubectl_gputop.accounting.time_intervals import Measurement, coalesce, count_once
from kubectl_gputop.accounting.windows import LabelSet, PodLabel, SampleCounts, WindowValues
from kubectl_gputop.metrics import exporters
from kubectl_gputop.metrics.exporters import ExporterSchema
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.ledger import LedgerQuery
from kubectl_gputop.model.units import DAY
from kubectl_gputop.threads import spawn

_WATTS_LIMIT = exporters.raw_limit(exporters.DCGM_EXPORTER, Metric.POWER)
# A subquery costs the store several times what a plain window does, so its step grows with the number of series.
_IDLE_POINTS_A_DAY = 300_000
_IDLE_STEPS = (15, 30, 60, 100, 150, 300)

_AllocationsBySeries = Mapping[tuple[ExporterSchema, LabelSet], tuple[Allocation, PodLabel]]


class _CountedMetric(NamedTuple):
    schema: ExporterSchema
    metric: Metric
    selector: SeriesSelector
    counts: SampleCounts


def presence_selectors(schema: ExporterSchema, matchers: tuple[str, ...]) -> list[SeriesSelector]:
    """Return selectors of which at least one has series for each card that an exporter reports."""
    metrics = [metric for metric in promql.PRESENCE_METRICS if metric in schema.metrics]
    return [SeriesSelector(schema.metrics[metric], (schema.required, *matchers)) for metric in metrics]


def read_allocations(
    chunk: Chunk, schemas: Iterable[ExporterSchema], query: LedgerQuery, matchers: tuple[str, ...]
) -> list[Allocation]:
    all_counted = [counted for schema in schemas for counted in _count_samples(chunk, schema, query, matchers)]
    series_keys = [(counted.schema, key) for counted in all_counted for key in counted.counts.counts]
    by_series = find_allocations(series_keys, query)
    for counted in all_counted:
        if counted.metric is Metric.DUTY:
            _measure(chunk, counted, by_series, query)
    # The other metrics stand in only for the allocations that the duty metric says nothing about.
    unmeasured = {key: pair for key, pair in by_series.items() if not pair[0].is_measured}
    for counted in all_counted:
        if counted.metric is not Metric.DUTY:
            _measure(chunk, counted, unmeasured, query)
    allocations = {allocation.key: allocation for allocation, _ in by_series.values() if allocation.measurements}
    for allocation in allocations.values():
        allocation.measurements = count_once(allocation.measurements)
        if chunk.grid.bucket_seconds > chunk.grid.window_seconds:
            cuts = (existing.start, existing.end) if (existing := query.existing_pods.get(allocation.pod)) else ()
            allocation.measurements = coalesce(allocation.measurements, chunk.grid.bucket_seconds, cuts)
    return list(allocations.values())


def read_neighbours(
    chunk: Chunk, allocations: Collection[Allocation], query: LedgerQuery, matchers: tuple[str, ...]
) -> Iterator[Allocation]:
    """Yield when other namespaces' pods were on a namespace's cards, which may be all that shows a shared card."""
    for schema in {allocation.schema for allocation in allocations}:
        label = schema.uuid_labels[0]
        whole = (entry for entry in allocations if entry.schema is schema and not entry.is_share)
        cards = [(label, allocation.labels[label]) for allocation in whole if label in allocation.labels]
        for selector in SeriesSelector(schema.metrics[Metric.DUTY], (schema.required, *matchers)).narrowed(cards):
            counts = chunk.counts(selector)
            by_series = find_allocations([(schema, key) for key in counts.counts], replace(query, namespace=None))
            others = {key: pair for (_, key), pair in by_series.items() if pair[0].pod[0] != query.namespace}
            for key, intervals in chunk.presence(
                selector, counts, {key: pair[1] for key, pair in others.items()}
            ).items():
                yield replace(others[key][0], measurements=[Measurement(*interval) for interval in intervals])


def _count_samples(
    chunk: Chunk, schema: ExporterSchema, query: LedgerQuery, matchers: tuple[str, ...]
) -> Iterator[_CountedMetric]:
    # Without profiling metrics, a MIG slice has only its memory.
    slice_memory = [(Metric.MEMORY_USED, f'{label}!=""') for label in schema.slice_labels]
    for metric, matcher in ((Metric.DUTY, ""), (Metric.ENGINE, ""), *slice_memory):
        if metric not in schema.metrics or not schema.pod_labels:
            continue
        for scope in pod_scopes(query, schema.pod_labels):
            selector = SeriesSelector(schema.metrics[metric], (schema.required, matcher, scope, *matchers))
            if (counts := chunk.counts(selector)).counts:
                yield _CountedMetric(schema, metric, selector, counts)


def _measure(chunk: Chunk, counted: _CountedMetric, by_series: _AllocationsBySeries, query: LedgerQuery) -> None:
    """Give whole cards their duty and power. Shares have neither in the ledger, so only their time is read."""
    schema, metric, selector, counts = counted
    wanted = {key: by_series[schema, key] for key in counts.counts if (schema, key) in by_series}
    cards = {key: pod for key, (allocation, pod) in wanted.items() if not allocation.is_share}
    _measure_shares(chunk, counted, {key: pair for key, pair in wanted.items() if pair[0].is_share})
    if cards and metric is not Metric.MEMORY_USED:
        pending_watts = spawn(_read_watts, chunk, schema, selector.matchers)
        tally = DutyTally(query, counts, schema, metric)
        _read_duty(chunk, counted, cards, tally)
        if query.with_spins and metric is Metric.DUTY:
            read_spins(chunk, schema, selector, tally.scale, {key: wanted[key] for key in cards})
        if query.with_idle_intervals:
            read_idle_intervals(chunk, selector, tally.idle_below / tally.scale, {key: wanted[key] for key in cards})
        watts = pending_watts.result()
        for key, duty in tally.measurements.items():
            allocation = wanted[key][0]
            # A window's mean power cannot be cut at an existing pod's start or end, so the plots give its energy.
            means = {} if allocation.pod in query.existing_pods else watts.get(key, {})
            allocation.measurements += with_watts(duty, means, chunk.windows.step)


def _measure_shares(
    chunk: Chunk, counted: _CountedMetric, wanted: Mapping[LabelSet, tuple[Allocation, PodLabel]]
) -> None:
    schema, _, selector, counts = counted
    shares = {key: pod for key, (_, pod) in wanted.items()}
    for key, intervals in chunk.presence(selector, counts, shares).items():
        wanted[key][0].measurements += [Measurement(*interval) for interval in intervals]
    if shares and Metric.MEMORY_TOTAL in schema.per_pod:
        for key, limit in chunk.maxima(SeriesSelector(schema.metrics[Metric.MEMORY_TOTAL], selector.matchers)).items():
            if key in shares:
                wanted[key][0].memory_limit_bytes = limit


def _read_duty(chunk: Chunk, counted: _CountedMetric, pods: Mapping[LabelSet, PodLabel], tally: DutyTally) -> None:
    selector, series_count = counted.selector, len(counted.counts.counts)
    summarised = _narrowed_if_short(selector, pods.values()) if 2 * len(pods) < series_count else selector
    # A low matters only where it may be idle, and DCGM's markers for garbage are so large that a mean shows them.
    lows = spawn(chunk.over_time, "min_over_time", summarised, f" <= {max(1, tally.idle_below)!r}")
    highs = {} if tally.is_percent else chunk.over_time("max_over_time", summarised)
    means = chunk.over_time("avg_over_time", summarised)
    tally.add_summaries(pods, lows.result(), means, highs)
    pending_fractions = {}
    for scale, keys in tally.partly_idle.items():
        part = _narrowed_if_short(selector, [pods[key] for key in keys])
        part_count = series_count if part is selector else len(keys)
        pending_fractions[scale] = spawn(_read_idle_fractions, chunk, part, part_count, tally.idle_below / scale)
    siblings, wanted, label = tally.take_siblings(), defaultdict(set), counted.schema.uuid_labels[0]
    for key, window in siblings:
        wanted[window].add(key)
    cards = {key: (label, uuid) if (uuid := dict(key).get(label)) else pods[key] for key, _ in siblings}
    for key, window, points in chunk.samples(selector, wanted, cards):
        tally.add_times(siblings[key, window], window, points)
    for key, window, points in chunk.samples(selector, tally.irregular, pods):
        tally.add_samples(key, window, points)
    for scale, fractions in pending_fractions.items():
        tally.add_idle_fractions(scale, fractions.result())


def _narrowed_if_short(selector: SeriesSelector, pods: Collection[PodLabel]) -> SeriesSelector:
    """Select only these pods' series, if one matcher can say so. It only saves work."""
    parts = selector.narrowed(pods)
    return parts[0] if len(parts) == 1 else selector


def _read_idle_fractions(chunk: Chunk, selector: SeriesSelector, series_count: int, threshold: float) -> WindowValues:
    """Look at evenly spaced moments, since PromQL cannot count a window's samples below a threshold."""
    step = next((step for step in _IDLE_STEPS if series_count * DAY / step <= _IDLE_POINTS_A_DAY), _IDLE_STEPS[-1])
    idle, moments = f"({selector} <= {threshold!r})", chunk.windows.step // step
    return chunk.by_window(lambda duration: f"clamp_max(count_over_time({idle}[{duration}:{step}s])/{moments},1)")


def _read_watts(chunk: Chunk, schema: ExporterSchema, matchers: tuple[str, ...]) -> WindowValues:
    """Return the mean power in each window, from the gauge or else from the energy counter."""
    watts: WindowValues = {}
    if Metric.POWER in schema.metrics:
        watts = _read_power(chunk, SeriesSelector(schema.metrics[Metric.POWER], matchers), schema.uuid_labels[0])
    if not watts and Metric.ENERGY in schema.metrics:
        counter = SeriesSelector(schema.metrics[Metric.ENERGY], matchers)
        # `rate` would spread a short series' energy over the whole window.
        watts = chunk.by_window(
            lambda window: f"deriv({counter}[{window}])*{schema.joules_per_unit} unless resets({counter}[{window}])>0"
        )
    return {key: {end: mean for end, mean in row.items() if 0 <= mean <= _WATTS_LIMIT} for key, row in watts.items()}


def _read_power(chunk: Chunk, gauge: SeriesSelector, uuid_label: str) -> WindowValues:
    """Return a gauge's means. Those that garbage has spoiled are read again without it."""

    def valid_means(part: SeriesSelector) -> WindowValues:
        return chunk.by_window(lambda duration: f"avg_over_time(({part} >= 0 <= {_WATTS_LIMIT})[{duration}:60s])")

    watts = chunk.over_time("avg_over_time", gauge)
    spoiled = [key for key, row in watts.items() if not all(0 <= mean <= _WATTS_LIMIT for mean in row.values())]
    for part in gauge.narrowed((uuid_label, dict(key).get(uuid_label, "")) for key in spoiled):
        for key, row in valid_means(part).items():
            means = watts.setdefault(key, {})
            means |= {window: mean for window, mean in row.items() if not 0 <= means.get(window, 0) <= _WATTS_LIMIT}
    return watts
