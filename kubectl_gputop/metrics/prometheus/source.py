"""Reads the latest samples from one Prometheus.

Only the exporters that were there before are queried, beside one cheap query that notices any other.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future

from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import DCGM_EXPORTER, EXPORTERS, ExporterSchema
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.instant import InstantResults
from kubectl_gputop.metrics.prometheus.queries import InstantQuery, QueryBuilder
from kubectl_gputop.metrics.prometheus.ranges import RangeQueries
from kubectl_gputop.metrics.series import build_metrics, first_label, to_samples
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.history import HistoryQuery, TimeSeries
from kubectl_gputop.model.samples import Metrics, MetricsRequest, Targets
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import gather, spawn

_ALWAYS_READ = (Metric.DUTY, Metric.MEMORY_USED, Metric.MEMORY_FREE, Metric.MEMORY_TOTAL)
_MAX_NAMED_CARDS = 20
_WHOLE_CLUSTER = ("",)


class PrometheusSource:
    """The latest samples and the history of one Prometheus, Thanos, Mimir or VictoriaMetrics."""

    # Exporters are scraped every 15 s at best.
    refresh_seconds = 15.0

    def __init__(
        self,
        client: PrometheusClient,
        matchers: tuple[str, ...] = (),
        schemas: Iterable[ExporterSchema] = (DCGM_EXPORTER,),
    ) -> None:
        self._client = client
        self._matchers = matchers
        self._ranges = RangeQueries(client, matchers)
        self.schemas = set(schemas)
        """The exporters that it is known to hold."""

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return self._ranges.fetch(query, self.schemas)

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        started = self._client.now()
        results = self._query(request, targets, started)
        if not started <= self._client.now() < started + self._client.timeout:
            results = self._query(request, targets, self._client.now())  # The replies showed that our clock is off.
        samples, pod_labels = to_samples(results.completed_series())
        if self._matchers and len({sample.cluster for sample in samples}) == 1:
            samples = [replace(sample, cluster=None) for sample in samples]  # The user has vouched for it.
        self._ranges.learn(pod_labels, any(Metric.ENGINE in series.values for series in results.series()))
        warnings = [
            ReportWarning(WarningCode.METRICS_PARTIAL, f"Prometheus gave a partial answer: {warning}")
            for warning in self._client.take_warnings()[:3]
        ]
        if not samples and not results.present_schemas:
            narrowed = f" that match {','.join(self._matchers)}" if self._matchers else ""
            message = f"{self._client.name} answers, but has no GPU series{narrowed}. Does it scrape dcgm-exporter?"
            warnings.append(ReportWarning(WarningCode.NO_GPU_SERIES, message))
        metrics = build_metrics("prometheus", self._client.name, samples, pod_labels, results.card_values)
        return replace(metrics, history_seconds=float("inf"), warnings=tuple(warnings))

    def _query(self, request: MetricsRequest, targets: Future[Targets], time: float) -> InstantResults:
        results = InstantResults()

        def run(queries: Sequence[InstantQuery]) -> None:
            gather(lambda query: results.add(query, self._client.instant(query.text, time)), queries)

        others = spawn(self._present, [schema for schema in EXPORTERS if schema not in self.schemas], time)
        run(self._first_round(self.schemas, request))
        results.present_schemas = others.result()
        run(self._first_round(results.present_schemas, request))
        self.schemas |= results.present_schemas
        run([query for schema in self.schemas for query in self._second_round(schema, results, request)])
        if not results.series():
            # Look wider, for engine activity alone and for what tells the user why nothing was found.
            if request.namespace and not any(pod.phase == "Running" for pod in targets.result().gpu_pods):
                results.present_schemas |= self._present(self.schemas, time)
            else:
                run(self._duty_anywhere())
        if not request.namespace and results.series():
            self.schemas = {series.schema for series in results.series()}
        return results

    def _present(self, schemas: Iterable[ExporterSchema], time: float) -> set[ExporterSchema]:
        terms = (promql.presence([schema], self._matchers) for schema in schemas)
        queries = [" or ".join(batch) for batch in promql.batches(terms, promql.MAX_QUERY_LENGTH)]
        replies = gather(lambda query: self._client.instant(query, time), queries)
        return promql.present_schemas(sample.labels for reply in replies for sample in reply)

    def _first_round(self, schemas: Iterable[ExporterSchema], request: MetricsRequest) -> list[InstantQuery]:
        queries = []
        for schema in schemas:
            scopes = promql.in_namespace(schema, request.namespace) if request.namespace else _WHOLE_CLUSTER
            builder = QueryBuilder(schema, scopes, self._matchers)
            queries += builder.scrape_times(Metric.DUTY)
            queries += builder.values(_latest_metrics(request), request.needs.recent_duty)
            queries += builder.or_first_gpu().reserved_memory()
            # A MIG slice may export nothing but its engine activity.
            queries += builder.narrowed('GPU_I_ID!=""').values([Metric.ENGINE])
            queries += builder.card_values(request.needs.cards, request.every_card)
        return queries

    def _second_round(
        self, schema: ExporterSchema, results: InstantResults, request: MetricsRequest
    ) -> list[InstantQuery]:
        """Asks for MIG slices, devices without a utilisation metric, and the rest of what a namespace shares."""
        queries = []
        if not request.namespace and results.has_card_type_beyond_first_gpu(schema):
            queries += QueryBuilder(schema, _WHOLE_CLUSTER, self._matchers).reserved_memory()
        unusual = [
            series
            for series in results.series(schema)
            if series.sampled_at is None
            or series.is_mig
            or (request.namespace and ("vgpu" in series.labels or "pod_uid" in series.labels))
        ]
        if not unusual:
            return queries
        uuids = {first_label(series.labels, schema.uuid_labels) or "" for series in unusual}
        scope = ""
        if len(uuids) <= _MAX_NAMED_CARDS and "" not in uuids:
            scope = promql.one_of(next(label for label in schema.uuid_labels if label in unusual[0].labels), uuids)
        builder = QueryBuilder(schema, [scope], self._matchers)
        outside_namespace = (*_latest_metrics(request), Metric.MEMORY_RESERVED) if request.namespace else ()
        queries += builder.scrape_times(Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED, Metric.POWER)
        return queries + builder.values((Metric.ENGINE, *outside_namespace), request.needs.recent_duty)

    def _duty_anywhere(self) -> list[InstantQuery]:
        queries = []
        for schema in self.schemas:
            builder = QueryBuilder(schema, _WHOLE_CLUSTER, self._matchers)
            queries += builder.scrape_times(Metric.DUTY, Metric.ENGINE) + builder.values([Metric.DUTY, Metric.ENGINE])
        return queries


def _latest_metrics(request: MetricsRequest) -> tuple[Metric, ...]:
    return *_ALWAYS_READ, *sorted(request.needs.latest)
