"""Samples straight from the exporters' pages, through the API server's pod proxy."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from kubectl_gputop.http.transport import Transport
from kubectl_gputop.kube.api_discovery import PODS, segment
from kubectl_gputop.metrics.exporters import DETAIL_LABELS, EXPORTERS, clean
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.series import HEALTH, Series, as_metrics, card_of, to_readings
from kubectl_gputop.metrics.source import MetricsRequest, ask_each
from kubectl_gputop.model.devices import HistoryQuery, Metric, Metrics, TimeSeries
from kubectl_gputop.model.errors import GputopError, ReportWarning, has_status
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import MIB, join_truncated, pluralize

_DEFAULT_PORT = 9400
_MAX_PAGE_BYTES = 16 * MIB
_METRICS = {
    metric: (position, quantity)
    for position, dialect in enumerate(EXPORTERS)
    for quantity, metric in dialect.metrics.items()
}
_IDENTIFYING_LABELS = [promql.grouping(dialect) for dialect in EXPORTERS]
_NAME = re.compile(r"\w*")


class TooManyNodesError(GputopError):
    pass


class ScrapeSource:
    refresh_seconds = 5.0

    def __init__(self, transport: Transport, most_nodes: int | None = None) -> None:
        self._transport, self._most_nodes = transport, most_nodes

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return []

    def read(self, scope: MetricsRequest) -> Metrics:
        pods = scope.exporters()
        nodes = len({pod.node for pod in pods})
        if self._most_nodes and nodes > self._most_nodes:
            raise TooManyNodesError(f"the exporters of {nodes} nodes are read only with --source exporter.")
        self.refresh_seconds = 5 if nodes <= 16 else 15
        malformed: set[str] = set()
        pages, failures = ask_each(lambda pod: self._page(pod, malformed), pods)
        if failures and not pages:
            raise GputopError(_cause(*failures[0]))
        found = [series for page in pages for series in page]
        readings, styles = to_readings(found)
        if pods and not readings:
            raise GputopError(f"the page of the exporter {pods[0].namespace}/{pods[0].name} has no GPU series.")
        warnings = []
        if failures:
            dark = join_truncated(sorted(pod.node or "" for pod, _ in failures))
            warnings.append(ReportWarning("exporters-failed", f"no samples from {dark}: {_cause(*failures[0])}"))
        if malformed:
            warnings.append(
                ReportWarning(
                    "metrics-partial", f"malformed series were left out on {join_truncated(sorted(malformed))}."
                )
            )
        metrics = as_metrics("exporter", pluralize(len(pages), "exporter pod"), readings, styles, _health(found))
        return replace(metrics, warnings=tuple(warnings))

    def _page(self, pod: Pod, malformed: set[str]) -> list[Series]:
        target = segment(f"{pod.name}:{pod.metrics_port or _DEFAULT_PORT}")
        content = self._transport.request(
            f"{PODS.path(pod.namespace)}/{target}/proxy/metrics", max_bytes=_MAX_PAGE_BYTES
        )
        now, found = self._transport.now(), dict[object, Series]()
        for line in content.decode(errors="replace").split("\n"):
            try:
                for position, quantity, labels, value in _samples(line):
                    labels["Hostname"] = pod.node or ""  # Whatever the page calls its node, it is this one.
                    kept = {name: labels[name] for name in _IDENTIFYING_LABELS[position] if labels.get(name)}
                    series = found.setdefault((position, frozenset(kept.items())), Series(position, kept, now))
                    series.labels.update({name: labels[name] for name in DETAIL_LABELS if labels.get(name)})
                    series.values[quantity] = max(value, series.values.get(quantity, value))
            except (ValueError, IndexError):
                malformed.add(pod.node or pod.name)
        return list(found.values())


def _samples(line: str) -> Iterator[tuple[int, Metric, dict[str, str], float]]:
    """Line by line, so that a bad one costs no other."""
    name = _NAME.match(line)
    if name and name[0] in _METRICS:
        from prometheus_client.parser import text_string_to_metric_families

        for family in text_string_to_metric_families(line):
            yield from ((*_METRICS[name[0]], dict(sample.labels), float(sample.value)) for sample in family.samples)


def _health(found: list[Series]) -> dict[Metric, dict[str, float]]:
    health: dict[Metric, dict[str, float]] = {}
    for series in found:
        card = card_of(EXPORTERS[series.dialect], series.labels)[0]
        for quantity in series.values.keys() & HEALTH:
            if (value := clean(quantity, series.values[quantity], 1)) is not None:
                worst = health.setdefault(quantity, {})
                worst[card] = max(value, worst.get(card, 0))
    return health


def _cause(pod: Pod, error: GputopError) -> str:
    if has_status(error, 403):
        return f"you may not get pods/proxy in namespace {pod.namespace}, where the exporters run."
    return f"the exporter {pod.namespace}/{pod.name} failed: {str(error).rstrip('.')}."
