"""Writes the raw samples of the exporters and of cAdvisor as OpenMetrics text, with the labels that gputop reads."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import IO

from kubectl_gputop.metrics import exporters
from kubectl_gputop.metrics.prometheus import cadvisor, promql
from kubectl_gputop.metrics.prometheus.source import PrometheusSource
from kubectl_gputop.model.devices import PodKey

_OF_PODS = {name for schema in exporters.EXPORTERS for pair in schema.pod_labels for name in pair} | {"container"}
_LABELS = frozenset(
    {*_OF_PODS, *(f"exported_{name}" for name in _OF_PODS), *exporters.SHARING_LABELS, "err_code"}
    | {*exporters.TARGET_LABELS, *exporters.INDEX_LABELS, *exporters.DETAIL_LABELS, *exporters.DRIVER_LABELS}
    | {name for schema in exporters.EXPORTERS for name in (*schema.uuid_labels, *schema.slice_labels)}
    | {name for schema in exporters.EXPORTERS for name in re.findall(r"\w+(?=[=!])", schema.required)}
)


class SeriesWriter:
    """Writes one interval at a time. Series that differ only in other labels get a number, so that they stay apart."""

    def __init__(self, source: PrometheusSource, namespace: str | None, pods: Collection[PodKey]) -> None:
        self._source, self._namespace, self._pods = source, namespace, pods
        self._names: dict[frozenset[tuple[str, str]], str] = {}
        self._copies: Counter[str] = Counter()

    @property
    def series_count(self) -> int:
        return len(self._names)

    def write(self, file: IO[bytes], start: float, end: float) -> None:
        """Write the samples after `start`. All times are the API server's."""
        offset, written = self._source.clock_offset_seconds, set()
        for selector in self._selectors():
            for series in self._source.client.raw_samples(selector, end - start, end + offset):
                if (name := self._name_of(series.labels)) not in written:
                    written.add(name)
                    points = ((time - offset, value) for time, value in series.points)
                    file.write(
                        "".join(f"{name} {value!r} {time:.3f}\n" for time, value in points if time > start).encode()
                    )
        file.write(b"# EOF\n")

    def _selectors(self) -> Iterator[str]:
        matchers, namespace = self._source.matchers, self._namespace
        for schema in sorted(self._source.schemas, key=exporters.EXPORTERS.index):
            for metric in dict.fromkeys(schema.metrics.values()):
                for scope in promql.in_namespace(schema, namespace) if namespace else [""]:
                    yield promql.selector(metric, schema.required, scope, *matchers)
        for metric in cadvisor.METRICS:
            common = (f"namespace={promql.quote(namespace)}" if namespace else "", cadvisor.ONLY_CONTAINERS, *matchers)
            for pods in promql.one_of_batches("pod", {name for _, name in self._pods}, common, copies=1):
                yield promql.selector(metric, pods, *common)

    def _name_of(self, labels: dict[str, str]) -> str:
        if (key := frozenset(labels.items())) not in self._names:
            kept = ",".join(
                f"{name}={json.dumps(value, ensure_ascii=False)}"
                for name, value in sorted(labels.items())
                if name in _LABELS
            )
            name = f"{labels.get('__name__')}{{{kept}"
            copy = f',copy="{self._copies[name]}"' if self._copies[name] else ""
            self._copies[name] += 1
            self._names[key] = f"{name}{copy}}}"
        return self._names[key]
