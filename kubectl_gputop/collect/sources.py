"""The metrics sources that depend on what is in the cluster: the exporters' pods, and the choice of `auto`."""

from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial

from msgspec.structs import replace

from kubectl_gputop.collect.informer import Informer, ListSpec
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.discovery.pods import PodObject, read_pod
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.api_discovery import PODS
from kubectl_gputop.metrics.prometheus.connection import NoPrometheusError, PrometheusConnection
from kubectl_gputop.metrics.scrape import scrape_exporters
from kubectl_gputop.metrics.source import (
    MetricsSource,
    SourceError,
    SourceProblem,
    WithoutLedger,
    problem_of,
    refresh_seconds_for,
)
from kubectl_gputop.model.containers import ContainerQuery, ContainerSeries
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.errors import GputopError, UsageError, has_status
from kubectl_gputop.model.exporter_pods import AMD_OPERATOR_APP, APP_LABELS, APPS, exporter_port
from kubectl_gputop.model.history import HistoryQuery, TimeSeries
from kubectl_gputop.model.ledger import Ledger, LedgerQuery, Progress
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import Metrics, MetricsRequest, Targets
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

_USUAL_NAMESPACES = ("gpu-operator", "nvidia-gpu-operator", "kube-amd-gpu", "monitoring", "kube-system")
_SELECTORS = tuple(f"{label} in ({','.join((*APPS, AMD_OPERATOR_APP))})" for label in APP_LABELS)


def _running_exporters(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.phase == "Running" and not pod.terminating and exporter_port(pod)]


class _ExporterPods:
    """Looks for exporters by their labels, for a command that has listed only one namespace's pods."""

    def __init__(self, factory: InformerFactory) -> None:
        self._factory = factory
        self._informers: list[Informer[Pod]] = []

    def find(self, own_namespace: str) -> list[Pod]:
        if not self._informers:
            self._informers = self._list_in([None])
            if self._informers[0].items() is None and has_status(self._informers[0].error, 403):
                self._informers += self._list_in({*_USUAL_NAMESPACES, own_namespace})
            if not self._exporters():  # AMD's chart begins its `app` label with the release's name.
                self._informers += self._list_in({*_USUAL_NAMESPACES, own_namespace}, ["app"])
        pods = self._exporters()
        if not pods and (error := self._informers[0].error):
            raise GputopError("you may not list pods where the exporters run.") if has_status(error, 403) else error
        return list(pods.values())

    def _exporters(self) -> dict[PodKey, Pod]:
        return {pod.key: pod for informer in self._informers for pod in _running_exporters(informer.items() or ())}

    def _list_in(self, namespaces: Iterable[str | None], selectors: Iterable[str] = _SELECTORS) -> list[Informer[Pod]]:
        specs = [ListSpec(PODS, PodObject, partial(read_pod, GpuResources()), False, text) for text in selectors]
        return [self._factory.informer(spec, namespace) for namespace in namespaces for spec in specs]


class ScrapeSource(WithoutLedger):
    """`--source exporter`: reads the exporters of the nodes that the command is about. It has no history."""

    def __init__(self, factory: InformerFactory, max_nodes: int | None = None) -> None:
        self._transport, self._max_nodes = factory.client.transport, max_nodes
        self._exporter_pods = _ExporterPods(factory)
        self.refresh_seconds = refresh_seconds_for(0)

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        wanted, exporters = targets.result(), []
        if wanted.nodes:
            if request.namespace:
                exporters = self._exporter_pods.find(request.namespace)
            else:
                exporters = _running_exporters(wanted.listed_pods)
            if not exporters:
                raise GputopError("no running pod looks like a GPU exporter.")
        pods = [pod for pod in exporters if pod.node in wanted.nodes]
        node_count = len({pod.node for pod in pods})
        if self._max_nodes and node_count > self._max_nodes:
            message = f"the exporters of {node_count} nodes are read only with --source exporter."
            raise SourceError(message, SourceProblem.TOO_MANY_NODES)
        self.refresh_seconds = refresh_seconds_for(node_count)
        return scrape_exporters(self._transport, pods, request.needs)


class AutoSource:
    """Reads Prometheus or, if none is found, the fallback. It keeps its choice, so that history is of one piece."""

    def __init__(self, prometheus: PrometheusConnection, fallback: MetricsSource | None, alternative: str) -> None:
        """Take the two sources, and a command for the user to try when neither works."""
        self.prometheus, self._fallback, self._alternative = prometheus, fallback, alternative
        self._chosen: MetricsSource | None = None
        self._warnings: tuple[ReportWarning, ...] = ()

    @property
    def refresh_seconds(self) -> float:
        return (self._chosen or self.prometheus).refresh_seconds

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return self._chosen.history(query) if self._chosen else []

    def container_history(self, query: ContainerQuery) -> list[ContainerSeries]:
        return self._chosen.container_history(query) if self._chosen else []

    def ledger(self, query: LedgerQuery, progress: Progress) -> Ledger:
        return self.prometheus.ledger(query, progress)

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        metrics = self._chosen.read(request, targets) if self._chosen else self._choose(request, targets)
        return replace(metrics, warnings=(*self._warnings, *metrics.warnings))

    def _choose(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        try:
            metrics = self.prometheus.read(request, targets)
        except UsageError:
            raise
        except GputopError as error:
            if isinstance(error, NoPrometheusError) and (scraped := self._fall_back(request, targets, error)):
                return scraped
            raise SourceError(f"{error} Without Prometheus, try `{self._alternative}`.", problem_of(error)) from error
        self._chosen = self.prometheus
        return metrics

    def _fall_back(self, request: MetricsRequest, targets: Future[Targets], cause: NoPrometheusError) -> Metrics | None:
        try:
            metrics = self._fallback.read(request, targets) if self._fallback else Metrics()
        except GputopError as error:
            if problem_of(error) is SourceProblem.TOO_MANY_NODES:
                raise SourceError(f"{cause} And {error}", cause.problem) from error
            return None
        if not metrics.samples:
            return None
        self._chosen = self._fallback
        if cause.problem is not SourceProblem.NOT_FOUND:
            message = f"{cause} The exporters are read instead, without history."
            self._warnings = (ReportWarning(WarningCode.PROMETHEUS_FAILED, message),)
        return metrics
