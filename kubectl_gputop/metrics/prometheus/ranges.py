"""Reads history from a Prometheus, for chosen pods or cards. The server reduces each step's samples to a point."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from kubectl_gputop.metrics.exporters import (
    CLUSTER_LABELS,
    COPY_LABELS,
    EXPORTERS,
    ExporterSchema,
    clean,
    identifying_labels,
    raw_limit,
    scale_of,
)
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.series import PodLabelIndex, first_label, identify, pod_of
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.history import Aggregation, HistoryQuery, TimeSeries
from kubectl_gputop.threads import gather

# dcgm-exporter collects every 30 s, so a step this short has one value, and it can be checked alone.
_SINGLE_SAMPLE_SECONDS = 30


class _RangeQuery(NamedTuple):
    schema: ExporterSchema
    metric: Metric
    text: str


class RangeQueries:
    """Answers history queries with as few range queries as the latest read allows."""

    def __init__(self, client: PrometheusClient, matchers: tuple[str, ...]) -> None:
        self._client = client
        self._matchers = matchers
        self._pod_labels: PodLabelIndex = {}
        self._uses_engine_activity = False

    def learn(self, pod_labels: PodLabelIndex, uses_engine_activity: bool) -> None:
        """The latest read shows which labels and metrics are in use, which spares querying the others."""
        self._pod_labels, self._uses_engine_activity = pod_labels, uses_engine_activity

    def fetch(self, query: HistoryQuery, schemas: Collection[ExporterSchema]) -> list[TimeSeries]:
        requests = [request for schema in EXPORTERS if schema in schemas for request in self._plan(schema, query)]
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
        schema, metric, step = request.schema, request.metric, query.step_seconds
        start = min(query.end, query.end - query.seconds + step)
        for series in self._client.range(request.text, start, query.end, step):
            device = identify(schema, series.labels)
            if device and not (metric is Metric.DUTY and "GPU_I_ID" in series.labels):
                scale = scale_of(schema, metric, (raw for _, raw in series.points))
                cleaned = {raw: clean(metric, raw, scale) for raw in {raw for _, raw in series.points}}
                points = [(time, value) for time, raw in series.points if (value := cleaned[raw]) is not None]
                pod, cluster = pod_of(schema, series.labels)[0], first_label(series.labels, CLUSTER_LABELS)
                yield TimeSeries(device, pod, step, points, cluster)

    def _plan(self, schema: ExporterSchema, query: HistoryQuery) -> Iterator[_RangeQuery]:
        all_pods_known = not query.pods.difference(*self._pod_labels.values())
        metrics = [query.metric]
        if query.metric is Metric.DUTY and (self._uses_engine_activity or not all_pods_known):
            metrics.append(Metric.ENGINE)
        if query.cards:
            labels = list(schema.uuid_labels)
            values = {card if schema.pod_labels else card.removeprefix("GPU-") for card in query.cards}
        else:
            labels = [prefix + label for _, label in schema.pod_labels for prefix in ("", "exported_")]
            if all_pods_known:
                labels = [label for label in labels if query.pods & self._pod_labels.get((schema, label), set())]
            values = {name for _, name in query.pods}
        grouping = ",".join(label for label in identifying_labels(schema) if label not in COPY_LABELS)
        for metric in filter(schema.metrics.__contains__, metrics):
            for label in labels:
                for batch in promql.batches(sorted(values), promql.MAX_QUERY_LENGTH // 2 - 300):
                    matchers = promql.one_of(label, batch), schema.required, *self._matchers
                    window = f"{promql.selector(schema.metrics[metric], *matchers)}[{query.step_seconds:.0f}s]"
                    aggregated = _aggregated(window, query, raw_limit(schema, metric))
                    yield _RangeQuery(schema, metric, f"max by({grouping})({aggregated})")


def _aggregated(window: str, query: HistoryQuery, limit: float) -> str:
    if query.aggregation is Aggregation.MAX:
        return f"max_over_time({window})"
    if query.step_seconds <= _SINGLE_SAMPLE_SECONDS:
        return f"last_over_time({window})"
    if query.aggregation is Aggregation.SUSTAINED:
        return f"quantile_over_time({max(0.5, 1 - 60 / query.step_seconds):.3f},{window})"
    # A garbage sample would poison the mean, so its step is left out.
    return f"avg_over_time({window}) unless max_over_time({window})>{limit:f}"
