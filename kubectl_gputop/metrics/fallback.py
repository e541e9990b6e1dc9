"""Prometheus, and what to do without it."""

from msgspec.structs import replace

from kubectl_gputop.metrics.prometheus.connection import NoPrometheusError, PrometheusConnection
from kubectl_gputop.metrics.scrape_source import TooManyNodesError
from kubectl_gputop.metrics.source import MetricsRequest, MetricsSource
from kubectl_gputop.model.devices import HistoryQuery, Metrics, TimeSeries
from kubectl_gputop.model.errors import GputopError, ReportWarning, UsageError


class AutoSource:
    def __init__(self, prometheus: PrometheusConnection, exporters: MetricsSource | None, alternative: str) -> None:
        """`alternative` is a command for the user to try when neither works."""
        self.prometheus, self._exporters, self._alternative = prometheus, exporters, alternative
        self._chosen: MetricsSource | None = None
        self._warnings: tuple[ReportWarning, ...] = ()

    @property
    def refresh_seconds(self) -> float:
        return (self._chosen or self.prometheus).refresh_seconds

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return self._chosen.history(query) if self._chosen else []

    def read(self, scope: MetricsRequest) -> Metrics:
        """The source that works first is kept, so that a live view's history is of one piece."""
        metrics = self._chosen.read(scope) if self._chosen else self._choose(scope)
        return replace(metrics, warnings=(*self._warnings, *metrics.warnings))

    def _choose(self, scope: MetricsRequest) -> Metrics:
        try:
            metrics = self.prometheus.read(scope)
        except UsageError:
            raise
        except GputopError as error:
            if isinstance(error, NoPrometheusError) and (scraped := self._scrape(scope, error)):
                return scraped
            raise GputopError(f"{error} Without Prometheus, try `{self._alternative}`.") from error
        self._chosen = self.prometheus
        return metrics

    def _scrape(self, scope: MetricsRequest, absence: NoPrometheusError) -> Metrics | None:
        try:
            metrics = self._exporters.read(scope) if self._exporters else Metrics()
        except TooManyNodesError as error:
            raise GputopError(f"{absence} And {error}") from error
        except GputopError:
            return None
        if not metrics.readings:
            return None
        self._chosen = self._exporters
        if absence.exists:
            self._warnings = (
                ReportWarning("prometheus-failed", f"{absence} The exporters are read instead, without history."),
            )
        return metrics
