"""History from a Prometheus, for chosen pods or cards. The server reduces each step's samples to a point."""

from collections.abc import Iterable, Iterator

from kubectl_gputop.metrics.exporters import (
    CLUSTER_LABELS,
    COPY_LABELS,
    EXPORTERS,
    ExporterSchema,
    clean,
    raw_limit,
    scale_of,
)
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.series import PodLabelIndex, first, identify, pod_of
from kubectl_gputop.model.devices import Aggregation, HistoryQuery, TimeSeries
from kubectl_gputop.model.devices import Metric as Q
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.threads import gather

# dcgm-exporter collects every 30 s, so a step this short has one value, and it can be checked alone.
_SINGLE_SAMPLE_SECONDS = 30


class RangeQueries:
    def __init__(self, client: PrometheusClient, matchers: tuple[str, ...]) -> None:
        self._client = client
        self._matchers = matchers
        self._styles: PodLabelIndex = {}
        self._engines = False

    def learn(self, styles: PodLabelIndex, engines: bool) -> None:
        """The latest read shows which labels and metrics are in use, which spares querying the others."""
        self._styles, self._engines = styles, engines

    def fetch(self, query: HistoryQuery, dialects: Iterable[int]) -> list[TimeSeries]:
        end = query.end or self._client.now()
        start = min(end, end - query.seconds + query.step_seconds)

        def run(request: tuple[ExporterSchema, Q, str]) -> list[TimeSeries]:
            dialect, quantity, text = request
            traces = []
            for result in self._client.range(text, start, end, query.step_seconds):
                labels = result.labels
                device = identify(dialect, labels)
                if device and not (quantity is Q.DUTY and "GPU_I_ID" in labels):
                    scale = scale_of(dialect, quantity, (value for _, value in result.points))
                    cleaned = {raw: clean(quantity, raw, scale) for raw in {raw for _, raw in result.points}}
                    points = [(at, value) for at, raw in result.points if (value := cleaned[raw]) is not None]
                    pod, cluster = pod_of(dialect, labels)[0], first(labels, CLUSTER_LABELS)
                    traces.append(TimeSeries(device, pod, query.step_seconds, points, cluster))
            return traces

        requests = [request for position in sorted(dialects) for request in self._requests(position, query)]
        answers = gather(run, requests, at_once=4)
        if warnings := self._client.take_warnings():
            raise GputopError(f"Prometheus gave a partial answer: {warnings[0]}")
        traces = [(request[1], trace) for request, answer in zip(requests, answers, strict=True) for trace in answer]
        direct = {(trace.device.key, trace.pod) for quantity, trace in traces if quantity is not Q.ENGINE}
        return [t for quantity, t in traces if quantity is not Q.ENGINE or (t.device.key, t.pod) not in direct]

    def _requests(self, position: int, query: HistoryQuery) -> Iterator[tuple[ExporterSchema, Q, str]]:
        dialect = EXPORTERS[position]
        familiar = not query.pods.difference(*self._styles.values())
        quantities = [query.quantity]
        if query.quantity is Q.DUTY and (self._engines or not familiar):
            quantities.append(Q.ENGINE)
        if query.cards:
            labels = list(dialect.uuid_labels)
            values = {card if dialect.pod_labels else card.removeprefix("GPU-") for card in query.cards}
        else:
            labels = [prefix + label for _, label in dialect.pod_labels for prefix in ("", "exported_")]
            labels = [
                label for label in labels if not familiar or query.pods & self._styles.get((position, label), set())
            ]
            values = {name for _, name in query.pods}
        grouping = ",".join(label for label in promql.grouping(dialect) if label not in COPY_LABELS)
        for quantity in (one for one in quantities if one in dialect.metrics):
            for label in labels:
                for batch in promql.batches(sorted(values), promql.MAX_QUERY_LENGTH // 2 - 300):
                    matchers = promql.one_of(label, batch), dialect.required, *self._matchers
                    window = f"{promql.selector(dialect.metrics[quantity], *matchers)}[{query.step_seconds:.0f}s]"
                    reduced = _reduced(window, query, raw_limit(dialect, quantity))
                    yield dialect, quantity, f"max by({grouping})({reduced})"


def _reduced(window: str, query: HistoryQuery, limit: float) -> str:
    if query.reducer is Aggregation.MAX:
        return f"max_over_time({window})"
    if query.step_seconds <= _SINGLE_SAMPLE_SECONDS:
        return f"last_over_time({window})"
    if query.reducer is Aggregation.SUSTAINED:
        return f"quantile_over_time({max(0.5, 1 - 60 / query.step_seconds):.3f},{window})"
    # A garbage sample would poison the mean, so its step is left out.
    return f"avg_over_time({window}) unless max_over_time({window})>{limit:f}"
