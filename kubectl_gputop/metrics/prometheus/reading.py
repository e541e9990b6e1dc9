"""Sends the rounds of one read. `rounds` chooses their queries, and `instant` joins their replies."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future

from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import DCGM_EXPORTER, EXPORTERS, ExporterSchema
from kubectl_gputop.metrics.prometheus import promql, rounds
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.instant import InstantResults
from kubectl_gputop.metrics.prometheus.intervals import Scrapes, ScrapeTarget
from kubectl_gputop.metrics.prometheus.queries import InstantQuery
from kubectl_gputop.model.pods import RESERVATION_NAMESPACES
from kubectl_gputop.model.samples import MetricsRequest, Targets
from kubectl_gputop.threads import gather, spawn


def find_exporters(
    client: PrometheusClient, schemas: Collection[ExporterSchema], matchers: Sequence[str], time: float | None = None
) -> set[ExporterSchema]:
    """Return those of the exporters that have recent series."""
    replies = gather(lambda query: client.instant(query, time), promql.presence_queries(schemas, matchers))
    return promql.present_schemas(sample.labels for reply in replies for sample in reply)


class InstantRead:
    """One read of the latest samples. All of its queries are evaluated at the same `time`, by Prometheus's clock."""

    def __init__(
        self,
        client: PrometheusClient,
        request: MetricsRequest,
        targets: Future[Targets],
        schemas: set[ExporterSchema],
        matchers: Sequence[str],
        time: float,
    ) -> None:
        self._client, self._request, self._targets, self._matchers = client, request, targets, matchers
        self.schemas, self.time = schemas, time
        self.results = InstantResults()

    @property
    def targets(self) -> Targets:
        """The targets, once Kubernetes has answered. Its failure must not count as one of Prometheus."""
        return Targets() if self._targets.exception() else self._targets.result()

    def run(self, queries: Sequence[InstantQuery]) -> None:
        gather(lambda query: self.results.add(query, self._client.values_by_labels(query.text, self.time)), queries)

    def read_exporters(self) -> None:
        """Read the known exporters, and then any other that a cheap query has found meanwhile."""
        unknown = [schema for schema in EXPORTERS if schema not in self.schemas]
        found = spawn(find_exporters, self._client, unknown, self._matchers, self.time)
        self._read_devices(self.schemas, self._request)
        self._read_devices(found.result(), self._request)
        self.schemas = self.schemas | found.result()
        self._fill_gaps(self._request)

    def read_reserved_cards(self) -> None:
        """Read the cards that KAI shares. Their series name a reservation pod, which is in another namespace."""
        for namespace in sorted(RESERVATION_NAMESPACES):
            request = replace(self._request, namespace=namespace, only_targets=False)
            self._read_devices(self.schemas, request)
            self._fill_gaps(request)

    def _read_devices(self, schemas: Collection[ExporterSchema], request: MetricsRequest) -> None:
        devices = rounds.device_queries(schemas, request, self._matchers)
        if not request.only_targets:
            self.run(devices + rounds.value_queries(schemas, request, self._matchers))
        elif devices:
            self.run(devices)
            pods = {pod.key for pod in self.targets.gpu_pods}
            self.run(rounds.values_of_pods(schemas, self.results, pods, request, self._matchers))

    def _fill_gaps(self, request: MetricsRequest) -> None:
        self.run(rounds.gap_round(self.schemas, self.results, request, self._matchers))

    def look_wider(self) -> bool:
        """Look for engine activity alone, and for what tells the user why nothing was found.

        Return True if the namespace has no running GPU pod, and there are series outside it.
        """
        if self._request.namespace and not any(pod.phase == "Running" for pod in self.targets.gpu_pods):
            return bool(find_exporters(self._client, self.schemas, self._matchers, self.time))
        self.run(rounds.duty_anywhere(self.schemas, self._matchers))
        return False

    def allow_for(self, slow_targets: Mapping[ScrapeTarget, Scrapes]) -> None:
        """Let the samples of slow targets count for longer, also those that are past Prometheus's lookback."""
        overdue = {
            target
            for target, scrapes in slow_targets.items()
            if promql.LOOKBACK_SECONDS <= self.time - scrapes.last_at <= scrapes.fresh_seconds
        }
        if overdue:
            self._read_before_lookback(overdue)
        for series in self.results.series():
            if scrapes := slow_targets.get(ScrapeTarget.of(series.schema, series.labels)):
                series.fresh_seconds = scrapes.fresh_seconds

    def _read_before_lookback(self, overdue: Collection[ScrapeTarget]) -> None:
        request, time = self._request, self.time - promql.LOOKBACK_SECONDS
        instances = {dict(target.labels).get("instance", "") for target in overdue}
        scopes = promql.in_namespace(DCGM_EXPORTER, request.namespace)[-1:] if request.namespace else []
        matchers = (*self._matchers, promql.one_of_if_short("instance", instances, (*scopes, *self._matchers)))
        earlier = InstantRead(self._client, request, self._targets, self.schemas, matchers, time)
        earlier._read_devices(self.schemas, request)
        earlier._fill_gaps(request)
        self.run(rounds.recent_duty(self.schemas, request, matchers))
        self.results.adopt(earlier.results, lambda series: ScrapeTarget.of(series.schema, series.labels) in overdue)
