"""Stands in for cAdvisor's series with metrics.k8s.io, which has only the latest CPU and memory."""

import contextlib
from collections.abc import Iterator
from datetime import datetime

from kubectl_gputop.discovery.api_types import ApiStruct, ObjectMeta, Quantities, strictly
from kubectl_gputop.discovery.resources import parse_amounts
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.metrics.source import MetricsSource, NoSource
from kubectl_gputop.model.containers import ContainerMetric, ContainerQuery, ContainerSeries
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.history import HistoryQuery, TimeSeries
from kubectl_gputop.model.jobs import GroupKind
from kubectl_gputop.model.ledger import Ledger, LedgerQuery, Progress

_POD_METRICS = Resource(GroupKind("metrics.k8s.io", "PodMetrics", "pods"), "v1beta1")
_METRICS = {"cpu": ContainerMetric.CPU, "memory": ContainerMetric.WORKING_SET}


class _ContainerMetrics(ApiStruct, frozen=True):
    name: str
    usage: Quantities = {}


class _PodMetrics(ApiStruct, frozen=True):
    metadata: ObjectMeta
    timestamp: datetime
    containers: tuple[_ContainerMetrics, ...] | None = None


def _series_of(item: _PodMetrics) -> Iterator[ContainerSeries]:
    pod, time = (item.metadata.namespace, item.metadata.name), item.timestamp.timestamp()
    for container in item.containers or ():
        for name, amount in parse_amounts(container.usage).items():
            if name in _METRICS:
                yield ContainerSeries(_METRICS[name], pod, container.name, [(time, amount)])


class WithPodMetrics:
    """The past of a metrics source. If it has nothing on a job's containers, metrics-server is asked."""

    def __init__(self, source: MetricsSource, client: KubeClient) -> None:
        self._source, self._client = source, client

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return self._source.history(query)

    def ledger(self, query: LedgerQuery, progress: Progress) -> Ledger:
        return self._source.ledger(query, progress)

    def container_history(self, query: ContainerQuery) -> list[ContainerSeries]:
        all_series = self._source.container_history(query)
        if all_series or ContainerMetric.WORKING_SET not in query.metrics or isinstance(self._source, NoSource):
            return all_series
        read = strictly(lambda item: list(_series_of(item)))
        with contextlib.suppress(GputopError):  # It is an add-on, which may be absent, down or forbidden.
            for namespace in {namespace for namespace, _ in query.pods}:
                listing = self._client.list(_POD_METRICS, namespace, _PodMetrics, read, False)
                all_series += (series for of_pod in listing.items for series in of_pod if series.pod in query.pods)
        return all_series
