"""Sends the rounds of one read. `rounds` chooses their queries, and `instant` joins their replies."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future

from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import DCGM_EXPORTER, EXPORTERS, ExporterSchema
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.instant import InstantResults
from kubectl_gputop.metrics.prometheus.intervals import Scrapes, ScrapeTarget
from kubectl_gputop.metrics.prometheus.queries import InstantQuery
from kubectl_gputop.metrics.prometheus.rounds import Rounds
from kubectl_gputop.model.pods import RESERVATION_NAMESPACES
from kubectl_gputop.model.samples import Targets
from kubectl_gputop.threads import gather, spawn


def find_exporters(
    client: PrometheusClient, schemas: Collection[ExporterSchema], matchers: Sequence[str], time: float | None = None
) -> set[ExporterSchema]:
    """Return those of the exporters that have recent series."""
    replies = gather(lambda query: client.instant(query, time), promql.presence_queries(schemas, matchers))
    return promql.present_schemas(sample.labels for reply in replies for sample in reply)


class InstantRead:
    """One read of the latest samples. All of its queries are evaluated at the same `time`, by Prometheus's clock."""

    def __init__(self, client: PrometheusClient, rounds: Rounds, targets: Future[Targets], time: float) -> None:
        self._client, self.rounds, self._targets, self.time = client, rounds, targets, time
        self.results = InstantResults()

    @property
    def targets(self) -> Targets:
        """The targets, once Kubernetes has answered. Its failure must not count as one of Prometheus."""
        return Targets() if self._targets.exception() else self._targets.result()

    def run(self, queries: Iterable[InstantQuery]) -> None:
        gather(lambda query: self.results.add(query, self._client.values_by_labels(query.text, self.time)), queries)

    def read_exporters(self) -> None:
        """Read the known exporters, and then any other that a cheap query has found meanwhile."""
        rounds = self.rounds
        unknown = [schema for schema in EXPORTERS if schema not in rounds.schemas]
        found = spawn(find_exporters, self._client, unknown, rounds.matchers, self.time)
        self._read_devices(rounds)
        if found.result():
            self._read_devices(replace(rounds, schemas=found.result()))
            self.rounds = replace(rounds, schemas={*rounds.schemas, *found.result()})
        self.run(self.rounds.gaps(self.results))

    def read_reserved_cards(self) -> None:
        """Read the cards that KAI shares. Their series name a reservation pod, which is in another namespace."""
        for namespace in sorted(RESERVATION_NAMESPACES):
            rounds = replace(self.rounds, request=replace(self.rounds.request, namespace=namespace, only_targets=False))
            self._read_devices(rounds)
            self.run(rounds.gaps(self.results))

    def _read_devices(self, rounds: Rounds) -> None:
        if rounds.request.only_targets:
            self.run(rounds.devices())
            self.run(rounds.values_of_pods({pod.key for pod in self.targets.gpu_pods}, self.results))
        else:
            self.run([*rounds.devices(), *rounds.values()])

    def look_wider(self) -> bool:
        """Look for engine activity alone, and for what tells the user why nothing was found.

        Return True if the namespace has no running GPU pod, and there are series outside it.
        """
        if self.rounds.request.namespace and not any(pod.phase == "Running" for pod in self.targets.gpu_pods):
            return bool(find_exporters(self._client, self.rounds.schemas, self.rounds.matchers, self.time))
        self.run(self.rounds.duty_anywhere())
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
        namespace = self.rounds.request.namespace
        instances = {dict(target.labels).get("instance", "") for target in overdue}
        scopes = promql.in_namespace(DCGM_EXPORTER, namespace)[-1:] if namespace else []
        rounds = self.rounds.narrowed(promql.one_of_if_short("instance", instances, (*scopes, *self.rounds.matchers)))
        earlier = InstantRead(self._client, rounds, self._targets, self.time - promql.LOOKBACK_SECONDS)
        earlier._read_devices(rounds)
        earlier.run(rounds.gaps(earlier.results))
        self.run(rounds.recent_duty())
        self.results.adopt(earlier.results, lambda series: ScrapeTarget.of(series.schema, series.labels) in overdue)
