"""Reads the exporters' own pages through the API server's pod proxy."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.http.transport import Transport
from kubectl_gputop.kube.api_discovery import PODS, segment
from kubectl_gputop.metrics.exporters import DETAIL_LABELS, EXPORTERS, ExporterSchema, identifying_labels
from kubectl_gputop.metrics.series import Series, build_metrics, card_values_of, to_samples
from kubectl_gputop.metrics.source import SourceError, SourceProblem, read_each
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.model.exporter_pods import exporter_port
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import MetricNeeds, Metrics
from kubectl_gputop.model.units import MIB, join_truncated, pluralize
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

_MAX_PAGE_BYTES = 16 * MIB
_METRIC_NAME = re.compile(r"^\w+", re.MULTILINE)
_MetricsByName = dict[str, list[tuple[ExporterSchema, Metric]]]


class _ExporterPage(NamedTuple):
    node: str
    series: list[Series]
    has_malformed_lines: bool


def scrape_exporters(transport: Transport, exporter_pods: Sequence[Pod], needs: MetricNeeds) -> Metrics:
    pages, failures = read_each(lambda pod: _read_page(transport, pod), exporter_pods)
    if failures and not pages:
        raise GputopError(_explain(*failures[0]))
    all_series = [series for page in pages for series in page.series]
    samples, pod_labels = to_samples(all_series)
    if exporter_pods and not samples:
        pod = exporter_pods[0]
        message = f"the page of the exporter {pod.namespace}/{pod.name} has no GPU series."
        raise SourceError(message, SourceProblem.NO_GPU_SERIES)
    warnings = []
    if failures:
        unscraped = join_truncated(sorted(pod.node or "" for pod, _ in failures))
        message = f"no samples from {unscraped}: {_explain(*failures[0])}"
        warnings.append(ReportWarning(WarningCode.EXPORTERS_FAILED, message))
    if malformed := sorted({page.node for page in pages if page.has_malformed_lines}):
        message = f"malformed series were left out on {join_truncated(malformed)}."
        warnings.append(ReportWarning(WarningCode.METRICS_PARTIAL, message))
    address = pluralize(len(pages), "exporter pod")
    metrics = build_metrics("exporter", address, samples, pod_labels, card_values_of(all_series, needs.cards))
    return replace(metrics, warnings=tuple(warnings))


def _read_page(transport: Transport, pod: Pod) -> _ExporterPage:
    target = segment(f"{pod.name}:{exporter_port(pod)}")
    content = transport.request(f"{PODS.path(pod.namespace)}/{target}/proxy/metrics", max_bytes=_MAX_PAGE_BYTES)
    now, malformed = transport.now(), False
    by_identity: dict[object, Series] = {}
    by_engine: dict[tuple[Series, Metric], list[float]] = defaultdict(list)
    text = content.decode(errors="replace")
    metrics_by_name = _metrics_by_name(set(_METRIC_NAME.findall(text)))
    for line in text.split("\n"):
        try:
            for schema, metric, labels, value in _parse_line(line, metrics_by_name):
                labels["hostname"] = pod.node or ""  # Whatever the page calls its node, it is this one.
                identity = {name: labels[name] for name in identifying_labels(schema) if labels.get(name)}
                series = by_identity.setdefault((schema, frozenset(identity.items())), Series(schema, identity, now))
                series.labels.update({name: labels[name] for name in DETAIL_LABELS if labels.get(name)})
                series.values[metric] = max(value, series.values.get(metric, value))
                if metric in schema.averaged:
                    by_engine[series, metric].append(value)
        except (ValueError, IndexError):
            malformed = True
    for (series, metric), values in by_engine.items():
        series.values[metric] = sum(values) / len(values)
    return _ExporterPage(pod.node or pod.name, list(by_identity.values()), malformed)


def _metrics_by_name(names: set[str]) -> _MetricsByName:
    """Say what the names on one page mean. A name that several exporters use belongs to those whose page it is."""
    meanings: _MetricsByName = {}
    for schema in EXPORTERS:
        for metric, name in schema.metrics.items():
            if name in names:
                meanings.setdefault(name, []).append((schema, metric))
    on_page = {candidates[0][0] for candidates in meanings.values() if len(candidates) == 1}
    return {
        name: [(schema, metric) for schema, metric in candidates if schema in on_page] or candidates[:1]
        for name, candidates in meanings.items()
    }


def _parse_line(
    line: str, metrics_by_name: _MetricsByName
) -> Iterator[tuple[ExporterSchema, Metric, dict[str, str], float]]:
    """Yield the values in one line of a page. Lines are parsed apart, so that a bad one costs no other."""
    name = _METRIC_NAME.match(line)
    if name and name[0] in metrics_by_name:
        from prometheus_client.parser import text_string_to_metric_families

        for family in text_string_to_metric_families(line):
            for sample in family.samples:
                labels = {label.lower(): text for label, text in sample.labels.items() if text}
                for schema, metric in metrics_by_name[name[0]]:
                    yield schema, metric, labels, float(sample.value)


def _explain(pod: Pod, error: GputopError) -> str:
    if has_status(error, 403):
        return f"you may not get pods/proxy in namespace {pod.namespace}, where the exporters run."
    return f"the exporter {pod.namespace}/{pod.name} failed: {str(error).rstrip('.')}."
