"""Reads history from a Prometheus, for chosen pods or cards. The server reduces each step's samples to a point."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.metrics import exporters
from kubectl_gputop.metrics.exporters import COPY_LABELS, EXPORTERS, FALSE_ON_MIG, MIG_LABELS, STAND_INS, ExporterSchema
from kubectl_gputop.metrics.identity import CardIdentities, Labels, first_label
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient, RangeSeries
from kubectl_gputop.metrics.prometheus.clock import PrometheusClock
from kubectl_gputop.metrics.prometheus.instant import KnownSeries
from kubectl_gputop.metrics.series import Layout, PodLabelIndex, identify, pod_of
from kubectl_gputop.model.devices import Metric, PodKey
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.history import Aggregation, HistoryQuery, Point, TimeSeries
from kubectl_gputop.model.units import HOUR
from kubectl_gputop.threads import gather

# dcgm-exporter collects every 30 s, so a step this short has one value, and it can be checked alone.
_SINGLE_SAMPLE_SECONDS = 30
# Grouping at every step doubles the server's work, so a short range is grouped here. A long one has more copies.
_UNGROUPED_SECONDS = 2 * HOUR


class _RangeQuery(NamedTuple):
    schema: ExporterSchema
    metric: Metric
    text: str
    group_by: tuple[str, ...] = ()
    """The labels by which the reply has yet to be grouped."""


class RangeQueries:
    """Answers history queries with as few range queries as the latest read allows."""

    def __init__(self, client: PrometheusClient, clock: PrometheusClock, matchers: tuple[str, ...]) -> None:
        self._client, self._clock, self._matchers = client, clock, matchers

    def fetch(self, query: HistoryQuery, schemas: Collection[ExporterSchema], known: KnownSeries) -> list[TimeSeries]:
        found = self._fetch(query, schemas, known)
        if stand_in := STAND_INS.get(query.metric):
            pods = query.pods - {series.pod for series in found}
            cards = query.cards - {series.device.card for series in found}
            if pods or cards:
                found += self._fetch(replace(query, metric=stand_in, pods=pods, cards=cards), schemas, known)
        return found

    def _fetch(self, query: HistoryQuery, schemas: Collection[ExporterSchema], known: KnownSeries) -> list[TimeSeries]:
        offset = self._clock.offset_seconds

        def run(request: _RangeQuery) -> list[TimeSeries]:
            reply = self._evaluate(request.text, query, query.end + offset)
            return list(_time_series(request, reply, query, known.layout, offset))

        present = [schema for schema in EXPORTERS if schema in schemas]
        planned = (request for schema in present for request in _plan(schema, query, known, self._matchers))
        requests = list({request.text: request for request in planned}.values())  # Exporters may share a name.
        direct: list[TimeSeries] = []
        engine_activity: list[TimeSeries] = []
        for request, reply in zip(requests, gather(run, requests, at_once=4), strict=True):
            (engine_activity if request.metric is Metric.ENGINE else direct).extend(reply)
        if warnings := self._client.take_warnings():
            raise GputopError(f"Prometheus gave a partial answer: {warnings[0]}")
        covered = {(series.device.key, series.pod) for series in direct}
        return direct + [series for series in engine_activity if (series.device.key, series.pod) not in covered]

    def _evaluate(self, text: str, query: HistoryQuery, end: float) -> list[RangeSeries]:
        """Evaluate the expression at each step up to `end`, which is by Prometheus's clock."""
        end = min(end, self._clock.now())  # VictoriaMetrics fills the future with copies of earlier points.
        step, last = query.step_seconds, math.floor(end)  # The client library sends whole seconds.
        steps = math.ceil(round(query.seconds / step, 6))
        reply = self._client.range(text, last - (steps - 1) * step, last, step) if steps > 1 else []
        # Thanos Query Frontend rounds the range down to a multiple of the step, which drops the newest samples.
        on_grid = all(
            abs(math.remainder(last - time, step)) < 0.5 for series in reply for time, _ in series.points[-1:]
        )
        # A code may be in a single sample, so even the last fraction of a second counts.
        if reply and on_grid and query.aggregation is not Aggregation.EACH:
            return reply
        by_labels = {frozenset(series.labels.items()): series for series in reply}
        for sample in self._client.instant(text, end):
            series = by_labels.setdefault(frozenset(sample.labels.items()), RangeSeries(sample.labels, []))
            series.points.append((end, sample.value))
        return list(by_labels.values())


def _plan(
    schema: ExporterSchema, query: HistoryQuery, known: KnownSeries, matchers: tuple[str, ...]
) -> Iterator[_RangeQuery]:
    identities = known.layout.identities
    all_pods_known = not query.pods.difference(*known.pod_labels.values())
    metrics = [query.metric]
    if query.metric is Metric.DUTY and (known.has_engine_activity or not all_pods_known):
        metrics.append(Metric.ENGINE)
    # Where a UUID does not identify a card, the instance may be all that names its host.
    keeps_instance = schema in identities.schemas_by_position or query.cards
    copies = set(COPY_LABELS) - {"instance"} if keeps_instance else set(COPY_LABELS)
    labels = tuple(label for label in exporters.identifying_labels(schema) if label not in copies)
    if query.cards:
        subjects = list(_cards_matchers(schema, query.cards, identities, matchers))
    else:
        subjects = list(_pods_matchers(schema, query.pods, known.pod_labels if all_pods_known else None, matchers))
    for metric in filter(schema.metrics.__contains__, metrics):
        for subject in subjects:
            selector = promql.selector(schema.metrics[metric], subject, schema.required, *matchers)
            yield _range_query(schema, metric, f"{selector}[{query.step_seconds:.0f}s]", labels, query)


def _cards_matchers(
    schema: ExporterSchema, cards: frozenset[str], identities: CardIdentities, matchers: tuple[str, ...]
) -> Iterator[str]:
    # A key with a slash is most likely a host and an index, but an id may have one too.
    if any("/" in card for card in cards) or schema in identities.schemas_by_position:
        cards |= identities.unusable_ids
        yield promql.without_uuid(schema)
    for label in schema.uuid_labels:
        yield from promql.one_of_batches(label, cards, matchers, are_uuids=True)


def _pods_matchers(
    schema: ExporterSchema, pods: frozenset[PodKey], pod_labels: PodLabelIndex | None, matchers: tuple[str, ...]
) -> Iterator[str]:
    """Name the pods with the labels that they are known to have, or else with every label that may hold a pod."""
    for label in exporters.pod_name_labels(schema):
        if pod_labels is None or pods & pod_labels.get((schema, label), set()):
            yield from promql.one_of_batches(label, {name for _, name in pods}, matchers)


def _range_query(
    schema: ExporterSchema, metric: Metric, window: str, labels: tuple[str, ...], query: HistoryQuery
) -> _RangeQuery:
    grouping = ",".join(labels)
    if query.aggregation is Aggregation.EACH:
        return _RangeQuery(schema, metric, _each_code(window, grouping))
    text = _aggregated(window, query, exporters.raw_limit(schema, metric))
    if metric in schema.averaged:
        return _RangeQuery(schema, metric, f"avg by({grouping})({text})")
    if query.pods and query.seconds <= _UNGROUPED_SECONDS:
        return _RangeQuery(schema, metric, text, labels)
    return _RangeQuery(schema, metric, f"max by({grouping})({text})")


def _time_series(
    request: _RangeQuery, reply: list[RangeSeries], query: HistoryQuery, layout: Layout, offset: float
) -> Iterator[TimeSeries]:
    """Turn a reply into the series of devices, in our units and in the API server's time."""
    schema, metric = request.schema, request.metric
    if request.group_by:
        reply = _highest_by(request.group_by, reply)
    if query.aggregation is Aggregation.EACH:
        reply = _merge_codes(reply)
    if query.cards:
        reply = _of_cards(query.cards, schema, reply, layout.identities)
    for series in reply:
        device = identify(schema, series.labels, layout)
        if device and not _is_false(metric, series.labels, device.card in layout.engine_only):
            pod, cluster = pod_of(schema, series.labels)[0], first_label(series.labels, exporters.CLUSTER_LABELS)
            yield TimeSeries(device, pod, query.step_seconds, _cleaned(schema, metric, series.points, offset), cluster)


def _is_false(metric: Metric, labels: Labels, engine_only: bool) -> bool:
    """Tell whether a metric says nothing about the slice or partition that its labels name."""
    return (metric in FALSE_ON_MIG and bool(first_label(labels, MIG_LABELS))) or (metric is Metric.DUTY and engine_only)


def _cleaned(schema: ExporterSchema, metric: Metric, points: list[Point], offset: float) -> list[Point]:
    scale = exporters.scale_of(schema, metric, (raw for _, raw in points))
    cleaned = {raw: exporters.clean(metric, raw, scale) for raw in {raw for _, raw in points}}
    if not offset and all(raw == value for raw, value in cleaned.items()):
        return points
    return [(time - offset, value) for time, raw in points if (value := cleaned[raw]) is not None]


def _of_cards(
    cards: frozenset[str], schema: ExporterSchema, reply: list[RangeSeries], known: CardIdentities
) -> list[RangeSeries]:
    """Keep these cards' series. A card outside the namespace that was read may have the same UUID as one of them."""
    last = max((series.points[-1][0] for series in reply if series.points), default=0)
    current = (series for series in reply if series.points and series.points[-1][0] == last)
    repeated = CardIdentities((schema, series.labels) for series in current).repeated
    return [
        series
        for series in reply
        if (card := known.card_of(schema, series.labels)) in cards
        and not (card in repeated and known.is_elsewhere(schema, series.labels))
    ]


def _highest_by(names: tuple[str, ...], reply: list[RangeSeries]) -> list[RangeSeries]:
    """Do what PromQL's `max by` does."""
    groups: dict[tuple[tuple[str, str], ...], list[RangeSeries]] = defaultdict(list)
    for series in reply:
        groups[tuple((name, series.labels[name]) for name in names if name in series.labels)].append(series)
    grouped = []
    for labels, group in groups.items():
        points = group[0].points
        if len(group) > 1:  # Sorted, the highest value of a moment comes last and stays.
            numbers = sorted(point for series in group for point in series.points if not math.isnan(point[1]))
            points = list(dict(numbers).items())
        grouped.append(RangeSeries(dict(labels), points))
    return grouped


def _each_code(window: str, grouping: str) -> str:
    """Ask for each step's highest and lowest code. Only newer exporters have a series for each code."""
    highest, lowest = (f"{name} by({grouping},err_code)({name}_over_time({window}))" for name in ("max", "min"))
    return f"{highest} or {promql.tagged(lowest, 'lowest')}"


def _merge_codes(reply: list[RangeSeries]) -> list[RangeSeries]:
    """Give each device one series again, in which a time has a point for each distinct value."""
    by_device: dict[frozenset[tuple[str, str]], set[tuple[float, float]]] = {}
    for series in reply:
        labels = frozenset(item for item in series.labels.items() if item[0] not in ("err_code", promql.TAG))
        by_device.setdefault(labels, set()).update(point for point in series.points if not math.isnan(point[1]))
    return [RangeSeries(dict(labels), sorted(points)) for labels, points in by_device.items()]


def _aggregated(window: str, query: HistoryQuery, limit: float) -> str:
    if query.aggregation is Aggregation.MAX:
        return f"max_over_time({window})"
    if query.step_seconds <= _SINGLE_SAMPLE_SECONDS:
        return f"last_over_time({window})"
    if query.aggregation is Aggregation.SUSTAINED:
        return f"quantile_over_time({max(0.5, 1 - 60 / query.step_seconds):.3f},{window})"
    # A garbage sample would poison the mean, so its step is left out.
    return f"avg_over_time({window}) unless max_over_time({window})>{limit:f}"
