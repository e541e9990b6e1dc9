"""Reads the latest samples from one Prometheus.

Only the exporters that were there before are queried, beside one cheap query that notices any other.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future

from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import DCGM_EXPORTER, EXPORTERS, ExporterSchema
from kubectl_gputop.metrics.prometheus import intervals, promql, rounds
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.clock import PrometheusClock
from kubectl_gputop.metrics.prometheus.instant import InstantResults
from kubectl_gputop.metrics.prometheus.intervals import Scrapes, ScrapeTarget
from kubectl_gputop.metrics.prometheus.queries import InstantQuery
from kubectl_gputop.metrics.prometheus.ranges import RangeQueries
from kubectl_gputop.metrics.series import Layout, build_metrics, to_samples
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.history import HistoryQuery, TimeSeries
from kubectl_gputop.model.pods import RESERVATION_NAMESPACES
from kubectl_gputop.model.samples import DeviceSample, Metrics, MetricsRequest, Targets
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import gather, spawn

REFRESH_SECONDS = 15.0
"""Exporters are scraped this often at best."""
# Each read of this many devices costs the server a third of a CPU-second, and dcgm-exporter collects only every 30 s.
_MANY_DEVICES = 2000


class PrometheusSource:
    """The latest samples and the history of one Prometheus, Thanos, Mimir or VictoriaMetrics."""

    def __init__(
        self,
        client: PrometheusClient,
        api_server_now: Callable[[], float],
        matchers: tuple[str, ...] = (),
        schemas: Iterable[ExporterSchema] = (DCGM_EXPORTER,),
    ) -> None:
        self._client = client
        self._matchers = matchers
        self._clock = PrometheusClock(client, api_server_now)
        self._ranges = RangeQueries(client, self._clock, matchers)
        self.refresh_seconds = REFRESH_SECONDS
        self.schemas = set(schemas)
        """The exporters that it is known to hold."""

    @property
    def client(self) -> PrometheusClient:
        return self._client

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return self._ranges.fetch(query, self.schemas)

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        time, was_wrong = self._clock.now(), spawn(self._clock.synchronize)
        results = self._query(request, targets, time)
        if was_wrong.result():
            time = self._clock.now()
            results = self._query(request, targets, time)
        if request.namespace and any(pod.gpu_groups for pod in _wait_for(targets).gpu_pods):
            self._add_reserved_cards(results, request, targets, time)
        only_elsewhere = not results.series() and self._look_wider(results, request, targets, time)
        layout = Layout(results.series())
        samples, pod_labels = to_samples(results.completed_series(), layout)

        wanted = _wait_for(targets)
        self._clock.update_offset()
        offset = self._clock.offset_seconds
        waiting = intervals.waiting_pods(samples, wanted, time - offset)
        slow_targets: Mapping[ScrapeTarget, Scrapes] = {}
        if waiting or not (samples or only_elsewhere) or intervals.has_late_samples(samples, wanted, time, offset):
            slow_targets = intervals.find_slow_targets(self._client, self.schemas, self._matchers, time)
        if request.namespace and (queries := rounds.duty_of_silent_pods(results, samples, wanted, self._matchers)):
            self._run(queries, results, time)
            samples, pod_labels = to_samples(results.completed_series())
        if slow_targets:
            self._allow_for(slow_targets, results, request, targets, time)
            layout = Layout(results.series())
            samples, pod_labels = to_samples(results.completed_series(), layout)

        self.refresh_seconds = REFRESH_SECONDS * (2 if len(samples) > _MANY_DEVICES else 1)
        if not request.namespace and samples:
            self.schemas = {schema for schema, _ in pod_labels}
        self._ranges.learn(layout, pod_labels, any(Metric.ENGINE in series.values for series in results.series()))
        if self._matchers and len({sample.cluster for sample in samples}) == 1:
            samples = [replace(sample, cluster=None) for sample in samples]  # The user has vouched for it.
        if offset:
            samples = [_shifted(sample, -offset) for sample in samples]
        return replace(
            build_metrics("prometheus", self._client.name, samples, pod_labels, results.card_values(layout.identities)),
            history_seconds=float("inf"),
            fresh_seconds=intervals.first_sample_seconds(slow_targets, waiting, wanted),
            clock_offset_seconds=offset,
            warnings=self._warnings(has_gpu_series=bool(samples) or only_elsewhere),
        )

    def _warnings(self, has_gpu_series: bool) -> tuple[ReportWarning, ...]:
        warnings = [
            ReportWarning(WarningCode.METRICS_PARTIAL, f"Prometheus gave a partial answer: {warning}")
            for warning in self._client.take_warnings()[:3]
        ]
        if not has_gpu_series:
            narrowed = f" that match {','.join(self._matchers)}" if self._matchers else ""
            message = f"{self._client.name} answers, but has no GPU series{narrowed}. Does it scrape dcgm-exporter?"
            warnings.append(ReportWarning(WarningCode.NO_GPU_SERIES, message))
        return tuple(warnings)

    def _query(
        self, request: MetricsRequest, targets: Future[Targets], time: float, *more_matchers: str
    ) -> InstantResults:
        results, matchers = InstantResults(), (*self._matchers, *more_matchers)
        others = spawn(self._present, [schema for schema in EXPORTERS if schema not in self.schemas], time)
        self._read_devices(self.schemas, results, request, targets, time, matchers)
        self._read_devices(others.result(), results, request, targets, time, matchers)
        self.schemas = self.schemas | others.result()
        self._run(rounds.values_of_unmatched(results, request, matchers), results, time)
        self._run(rounds.gap_round(self.schemas, results, request, matchers), results, time)
        return results

    def _read_devices(
        self,
        schemas: Collection[ExporterSchema],
        results: InstantResults,
        request: MetricsRequest,
        targets: Future[Targets],
        time: float,
        matchers: Sequence[str],
    ) -> None:
        devices = rounds.device_round(schemas, request, matchers)
        if request.namespace and not request.only_targets:  # No value query would get cheaper for waiting.
            self._run(devices + rounds.value_round(schemas, (), request, matchers), results, time)
        elif devices:
            self._run(devices, results, time)
            pods = {pod.key for pod in _wait_for(targets).gpu_pods} if request.only_targets else ()
            self._run(rounds.value_round(schemas, results.series(), request, matchers, pods), results, time)

    def _add_reserved_cards(
        self, results: InstantResults, request: MetricsRequest, targets: Future[Targets], time: float
    ) -> None:
        """The series of a card that KAI shares name its reservation pod, which is in another namespace."""
        for namespace in sorted(RESERVATION_NAMESPACES):
            reserved = replace(request, namespace=namespace, only_targets=False)
            self._read_devices(self.schemas, results, reserved, targets, time, self._matchers)
            self._run(rounds.gap_round(self.schemas, results, reserved, self._matchers), results, time)

    def _run(self, queries: Sequence[InstantQuery], results: InstantResults, time: float) -> None:
        gather(lambda query: results.add(query, self._client.instant(query.text, time)), queries)

    def _look_wider(
        self, results: InstantResults, request: MetricsRequest, targets: Future[Targets], time: float
    ) -> bool:
        """Looks for engine activity alone, and for what tells the user why nothing was found.

        Returns True if the namespace has no running GPU pod, and there are series outside it.
        """
        if request.namespace and not any(pod.phase == "Running" for pod in _wait_for(targets).gpu_pods):
            return bool(self._present(self.schemas, time))
        self._run(rounds.duty_anywhere(self.schemas, self._matchers), results, time)
        return False

    def _allow_for(
        self,
        slow_targets: Mapping[ScrapeTarget, Scrapes],
        results: InstantResults,
        request: MetricsRequest,
        targets: Future[Targets],
        time: float,
    ) -> None:
        """Lets the samples of slow targets count for longer, also those that are past Prometheus's lookback."""
        overdue = {
            target
            for target, scrapes in slow_targets.items()
            if promql.LOOKBACK_SECONDS <= time - scrapes.last_at <= scrapes.fresh_seconds
        }
        if overdue:
            instances = {dict(target.labels).get("instance", "") for target in overdue}
            scopes = promql.in_namespace(DCGM_EXPORTER, request.namespace)[-1:] if request.namespace else []
            matcher = promql.one_of_if_short("instance", instances, (*scopes, *self._matchers))
            earlier = self._query(request, targets, time - promql.LOOKBACK_SECONDS, matcher)
            self._run(rounds.recent_duty(self.schemas, request, (*self._matchers, matcher)), results, time)
            results.adopt(earlier, lambda series: ScrapeTarget.of(series.schema, series.labels) in overdue)
        for series in results.series():
            if scrapes := slow_targets.get(ScrapeTarget.of(series.schema, series.labels)):
                series.fresh_seconds = scrapes.fresh_seconds

    def _present(self, schemas: Iterable[ExporterSchema], time: float) -> set[ExporterSchema]:
        queries = promql.presence_queries(schemas, self._matchers)
        replies = gather(lambda query: self._client.instant(query, time), queries)
        return promql.present_schemas(sample.labels for reply in replies for sample in reply)


def _wait_for(targets: Future[Targets]) -> Targets:
    """A failure of Kubernetes is reported by those who asked it, and must not count as one of Prometheus."""
    return Targets() if targets.exception() else targets.result()


def _shifted(sample: DeviceSample, seconds: float) -> DeviceSample:
    return replace(sample, device=replace(sample.device, sampled_at=(sample.device.sampled_at or 0) + seconds))
