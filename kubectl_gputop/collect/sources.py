"""The metrics sources that depend on what is in the cluster: the exporters' pods, and the choice of `auto`."""

from concurrent.futures import Future

from msgspec.structs import replace

from kubectl_gputop.collect.exporter_pods import ExporterPods, running_exporters
from kubectl_gputop.collect.informer_factory import InformerFactory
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
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.history import HistoryQuery, TimeSeries
from kubectl_gputop.model.ledger import Ledger, LedgerQuery, Progress
from kubectl_gputop.model.samples import Metrics, MetricsRequest, Targets
from kubectl_gputop.model.warnings import ReportWarning, WarningCode


class ScrapeSource(WithoutLedger):
    """`--source exporter`: reads the exporters of the nodes that the command is about. It has no history."""

    def __init__(self, factory: InformerFactory, max_nodes: int | None = None) -> None:
        self._transport, self._max_nodes = factory.client.transport, max_nodes
        self._exporter_pods = ExporterPods(factory)
        self.refresh_seconds = refresh_seconds_for(0)

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return []

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        wanted, exporters = targets.result(), []
        if wanted.nodes:
            if request.namespace:
                exporters = self._exporter_pods.find(request.namespace)
            else:
                exporters = running_exporters(wanted.listed_pods)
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
