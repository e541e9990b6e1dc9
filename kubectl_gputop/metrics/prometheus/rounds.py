"""Chooses the queries of one read. The first round serves a usual cluster, and the second fills in what it lacks."""

from collections.abc import Iterable, Iterator, Sequence

from kubectl_gputop.metrics.exporters import NODE_LABELS, ExporterSchema
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.instant import InstantResults, has_card_type_beyond_first_gpu
from kubectl_gputop.metrics.prometheus.queries import InstantQuery, QueryBuilder
from kubectl_gputop.metrics.series import Series, first_label
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.samples import DeviceSample, MetricsRequest, Targets

_ALWAYS_READ = (Metric.DUTY, Metric.MEMORY_USED, Metric.MEMORY_FREE, Metric.MEMORY_TOTAL)
_MAX_NAMED_CARDS = 20
_MAX_NAMED_NODES = 10
_WHOLE_CLUSTER = ("",)


def first_round(
    schemas: Iterable[ExporterSchema], request: MetricsRequest, matchers: Sequence[str]
) -> list[InstantQuery]:
    queries = []
    for builder in (builder for schema in schemas for builder in _in_scope(schema, request, matchers)):
        queries += builder.scrape_times(Metric.DUTY)
        queries += builder.values(_latest_metrics(request), request.needs.recent_duty)
        queries += builder.or_first_gpu().reserved_memory()
        # A MIG slice may export nothing but its engine activity.
        queries += builder.narrowed('GPU_I_ID!=""').values([Metric.ENGINE])
        queries += builder.card_values(request)
    return queries


def second_round(
    schemas: Iterable[ExporterSchema], results: InstantResults, request: MetricsRequest, matchers: Sequence[str]
) -> list[InstantQuery]:
    queries = []
    for schema in schemas:
        # Two exporters have the same name for the fan, so that alone is no sign of either.
        all_series = [
            series for series in results.series(schema) if len(series.values) != 1 or Metric.FAN not in series.values
        ]
        if not request.namespace and has_card_type_beyond_first_gpu(all_series):
            queries += QueryBuilder(schema, _WHOLE_CLUSTER, matchers).reserved_memory()
        if request.needs.cards and not all(first_label(series.labels, schema.uuid_labels) for series in all_series):
            for builder in _in_scope(schema, request, (promql.without_uuid(schema), *matchers)):
                queries += builder.card_values(request, by_position=True)
        queries += _unusual_devices(schema, all_series, request, matchers)
    return queries


def duty_anywhere(schemas: Iterable[ExporterSchema], matchers: Sequence[str]) -> list[InstantQuery]:
    queries = []
    for schema in schemas:
        builder = QueryBuilder(schema, _WHOLE_CLUSTER, matchers)
        queries += builder.scrape_times(Metric.DUTY, Metric.ENGINE) + builder.values([Metric.DUTY, Metric.ENGINE])
    return queries


def duty_of_silent_pods(
    results: InstantResults, samples: Sequence[DeviceSample], targets: Targets, matchers: Sequence[str]
) -> list[InstantQuery]:
    """The series of the nodes whose pods no series names. They lie outside the namespace, and tell the user why."""
    named = {sample.pod for sample in samples}
    nodes = sorted({pod.node or "" for pod in targets.gpu_pods if pod.phase == "Running" and pod.key not in named})
    node_labels = {
        (series.schema, next((label for label in NODE_LABELS if label in series.labels), ""))
        for series in (results.series() if nodes else ())
    }
    return [
        query
        for schema, label in node_labels
        if label
        for query in duty_anywhere([schema], (*matchers, promql.one_of(label, nodes[:_MAX_NAMED_NODES])))
    ]


def _unusual_devices(
    schema: ExporterSchema, all_series: Iterable[Series], request: MetricsRequest, matchers: Sequence[str]
) -> Iterator[InstantQuery]:
    """Asks for MIG slices, devices without a utilisation metric, and the rest of what a namespace shares."""
    unusual = [
        series
        for series in all_series
        if series.sampled_at is None
        or series.is_mig
        or (request.namespace and ("vgpu" in series.labels or "pod_uid" in series.labels))
    ]
    if not unusual:
        return
    uuids = {first_label(series.labels, schema.uuid_labels) or "" for series in unusual}
    scope = ""
    if len(uuids) <= _MAX_NAMED_CARDS and "" not in uuids:
        label = next(label for label in schema.uuid_labels if label in unusual[0].labels)
        scope = promql.one_of_if_short(label, uuids, matchers)
    builder = QueryBuilder(schema, [scope], matchers)
    outside_namespace = (*_latest_metrics(request), Metric.MEMORY_RESERVED) if request.namespace else ()
    yield from builder.scrape_times(Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED, Metric.POWER)
    yield from builder.values((Metric.ENGINE, *outside_namespace), request.needs.recent_duty)
    if request.namespace:  # The values of a whole card may be in series that name no pod.
        yield from builder.card_values(request)


def _in_scope(schema: ExporterSchema, request: MetricsRequest, matchers: Sequence[str]) -> list[QueryBuilder]:
    scopes = promql.in_namespace(schema, request.namespace) if request.namespace else _WHOLE_CLUSTER
    return [QueryBuilder(schema, batch, matchers) for batch in promql.scope_batches(scopes, matchers)]


def _latest_metrics(request: MetricsRequest) -> tuple[Metric, ...]:
    return *_ALWAYS_READ, *sorted(request.needs.latest)
