"""Reads history from a Prometheus, for chosen pods or cards. The server reduces each step's samples to a point."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import (
    CLUSTER_LABELS,
    COPY_LABELS,
    EXPORTERS,
    FALSE_ON_MIG,
    MIG_LABELS,
    STAND_INS,
    ExporterSchema,
    clean,
    identifying_labels,
    pod_name_labels,
    raw_limit,
    scale_of,
)
from kubectl_gputop.metrics.identity import CardIdentities, first_label
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient, RangeSeries
from kubectl_gputop.metrics.prometheus.clock import PrometheusClock
from kubectl_gputop.metrics.series import Layout, PodLabelIndex, identify, pod_of
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.history import Aggregation, HistoryQuery, TimeSeries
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
        self._client = client
        self._clock = clock
        self._matchers = matchers
        self._layout = Layout()
        self._pod_labels: PodLabelIndex = {}
        self._uses_engine_activity = False

    def learn(self, layout: Layout, pod_labels: PodLabelIndex, uses_engine_activity: bool) -> None:
        """The latest read shows which card is which, and which labels and metrics are worth querying."""
        self._layout, self._pod_labels, self._uses_engine_activity = layout, pod_labels, uses_engine_activity

    def fetch(self, query: HistoryQuery, schemas: Collection[ExporterSchema]) -> list[TimeSeries]:
        found = self._fetch(query, schemas)
        if stand_in := STAND_INS.get(query.metric):
            pods = query.pods - {series.pod for series in found}
            cards = query.cards - {series.device.card for series in found}
            if pods or cards:
                found += self._fetch(replace(query, metric=stand_in, pods=pods, cards=cards), schemas)
        return found

    def _fetch(self, query: HistoryQuery, schemas: Collection[ExporterSchema]) -> list[TimeSeries]:
        planned = (request for schema in EXPORTERS if schema in schemas for request in self._plan(schema, query))
        requests = list({request.text: request for request in planned}.values())  # Exporters may share a name.
        replies = gather(lambda request: list(self._run(request, query)), requests, at_once=4)
        if warnings := self._client.take_warnings():
            raise GputopError(f"Prometheus gave a partial answer: {warnings[0]}")
        direct: list[TimeSeries] = []
        engine_activity: list[TimeSeries] = []
        for request, reply in zip(requests, replies, strict=True):
            (engine_activity if request.metric is Metric.ENGINE else direct).extend(reply)
        covered = {(series.device.key, series.pod) for series in direct}
        return direct + [series for series in engine_activity if (series.device.key, series.pod) not in covered]

    def _run(self, request: _RangeQuery, query: HistoryQuery) -> Iterator[TimeSeries]:
        schema, metric, offset = request.schema, request.metric, self._clock.offset_seconds
        reply = self._evaluate(request.text, query, query.end + offset)
        reply = _highest_by(request.group_by, reply) if request.group_by else reply
        reply = _merge_codes(reply) if query.aggregation is Aggregation.EACH else reply
        for series in self._without_namesakes(schema, reply) if query.cards else reply:
            device = identify(schema, series.labels, self._layout)
            if not device or (query.cards and device.card not in query.cards):
                continue
            if metric in FALSE_ON_MIG and first_label(series.labels, MIG_LABELS):
                continue
            if metric is Metric.DUTY and device.card in self._layout.engine_only:
                continue
            scale = scale_of(schema, metric, (raw for _, raw in series.points))
            cleaned = {raw: clean(metric, raw, scale) for raw in {raw for _, raw in series.points}}
            points = [(time - offset, value) for time, raw in series.points if (value := cleaned[raw]) is not None]
            pod, cluster = pod_of(schema, series.labels)[0], first_label(series.labels, CLUSTER_LABELS)
            yield TimeSeries(device, pod, query.step_seconds, points, cluster)

    def _without_namesakes(self, schema: ExporterSchema, reply: list[RangeSeries]) -> list[RangeSeries]:
        """A read of one namespace cannot see that a card outside it has the same UUID, so it only shows here."""
        last = max((series.points[-1][0] for series in reply if series.points), default=0)
        current = (series for series in reply if series.points and series.points[-1][0] == last)
        repeated, known = (
            CardIdentities((schema, series.labels) for series in current).repeated,
            self._layout.identities,
        )
        return [
            series
            for series in reply
            if known.card_of(schema, series.labels) not in repeated or not known.is_elsewhere(schema, series.labels)
        ]

    def _evaluate(self, text: str, query: HistoryQuery, end: float) -> list[RangeSeries]:
        """Evaluates the expression at each step up to `end`, which is by Prometheus's clock."""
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

    def _plan(self, schema: ExporterSchema, query: HistoryQuery) -> Iterator[_RangeQuery]:
        all_pods_known = not query.pods.difference(*self._pod_labels.values())
        metrics = [query.metric]
        if query.metric is Metric.DUTY and (self._uses_engine_activity or not all_pods_known):
            metrics.append(Metric.ENGINE)
        # Where a UUID does not identify a card, the instance may be all that names its host.
        by_position = schema in self._layout.identities.schemas_by_position
        copies = set(COPY_LABELS) - {"instance"} if by_position or query.cards else set(COPY_LABELS)
        labels = tuple(label for label in identifying_labels(schema) if label not in copies)
        grouping = ",".join(labels)
        for metric in filter(schema.metrics.__contains__, metrics):
            for subjects in self._subject_matchers(schema, query, all_pods_known):
                selector = promql.selector(schema.metrics[metric], subjects, schema.required, *self._matchers)
                window = f"{selector}[{query.step_seconds:.0f}s]"
                if query.aggregation is Aggregation.EACH:
                    yield _RangeQuery(schema, metric, _each_code(window, grouping))
                elif query.pods and query.seconds <= _UNGROUPED_SECONDS and metric not in schema.averaged:
                    yield _RangeQuery(schema, metric, _aggregated(window, query, raw_limit(schema, metric)), labels)
                else:
                    operator = "avg" if metric in schema.averaged else "max"
                    text = f"{operator} by({grouping})({_aggregated(window, query, raw_limit(schema, metric))})"
                    yield _RangeQuery(schema, metric, text)

    def _subject_matchers(self, schema: ExporterSchema, query: HistoryQuery, all_pods_known: bool) -> Iterator[str]:
        """Yields a matcher for each batch of the query's pods or cards."""
        if query.cards:
            labels = list(schema.uuid_labels)
            values, identities = set(query.cards), self._layout.identities
            # A key with a slash is most likely a host and an index, but an id may have one too.
            if any("/" in card for card in values) or schema in identities.schemas_by_position:
                values |= identities.unusable_ids
                yield promql.without_uuid(schema)
        else:
            labels = pod_name_labels(schema)
            if all_pods_known:
                labels = [label for label in labels if query.pods & self._pod_labels.get((schema, label), set())]
            values = {name for _, name in query.pods}
        for label in labels:
            yield from promql.one_of_batches(label, values, self._matchers, are_uuids=bool(query.cards))


def _highest_by(names: tuple[str, ...], reply: list[RangeSeries]) -> list[RangeSeries]:
    """Does what PromQL's `max by` does."""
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
    """Newer exporters have a series for each code. For the others, a step gives its highest and its lowest value."""
    highest, lowest = (f"{name} by({grouping},err_code)({name}_over_time({window}))" for name in ("max", "min"))
    return f"{highest} or {promql.tagged(lowest, 'lowest')}"


def _merge_codes(reply: list[RangeSeries]) -> list[RangeSeries]:
    """Gives each device one series again, in which a time has a point for each distinct value."""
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
