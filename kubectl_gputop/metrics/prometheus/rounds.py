"""Chooses the queries of one read. The queries of a round are sent together.

The first round asks for the devices and their values. For a single job it asks only for the namespace's devices, and
a second round for that job's values. The gap round then asks for what is still lacking, which is usually nothing.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import NODE_LABELS, ExporterSchema
from kubectl_gputop.metrics.identity import CardIdentities, uuid_of
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.instant import InstantResults
from kubectl_gputop.metrics.prometheus.queries import InstantQuery, QueryBuilder, Yields, merged
from kubectl_gputop.metrics.series import Series, pod_of
from kubectl_gputop.model.devices import IDLE_PERCENT, Metric, PodKey
from kubectl_gputop.model.history import Aggregation
from kubectl_gputop.model.samples import CardQuery, DeviceSample, MetricsRequest, Targets

_MEMORY = (Metric.MEMORY_USED, Metric.MEMORY_FREE, Metric.MEMORY_TOTAL)
_MAX_NAMED_CARDS = 20
_MAX_NAMED_NODES = 10
_WHOLE_CLUSTER = ("",)


def device_queries(
    schemas: Iterable[ExporterSchema], request: MetricsRequest, matchers: Sequence[str]
) -> list[InstantQuery]:
    queries = []
    for builder in _in_scope(schemas, request, matchers):
        # A MIG slice may export nothing but its engine activity.
        queries += builder.scrape_times(Metric.DUTY) + builder.only_slices().values([Metric.ENGINE])
        if request.only_targets:
            queries += builder.card_values(_with_cards(request, _error_windows(request)))
    return queries


def _error_windows(request: MetricsRequest) -> set[CardQuery]:
    """Return the queries that need the whole namespace: an error may lie in the series of the card's previous pod."""
    return {query for query in request.needs.cards if query.seconds and query.aggregation is Aggregation.MAX}


def value_queries(
    schemas: Iterable[ExporterSchema], request: MetricsRequest, matchers: Sequence[str]
) -> list[InstantQuery]:
    return [query for builder in _in_scope(schemas, request, matchers) for query in _all_values(builder, request)]


def values_of_pods(
    schemas: Iterable[ExporterSchema],
    results: InstantResults,
    pods: Collection[PodKey],
    request: MetricsRequest,
    matchers: Sequence[str],
) -> list[InstantQuery]:
    """Ask for the values of these pods alone, where the devices in `results` show how their series name them."""
    of_pods = _with_cards(request, request.needs.cards - _error_windows(request))
    queries = []
    for schema in schemas:
        # Whether a ratio is really in percent shows only in the values of the node's other GPUs.
        if schema.scales.get(Metric.DUTY, 1) == 1 and (scopes := _pods_scopes(results.series(schema), pods, matchers)):
            queries += merged(_all_values(QueryBuilder(schema, scopes, matchers), of_pods))
        else:
            queries += value_queries([schema], request, matchers)
    return queries


def _with_cards(request: MetricsRequest, cards: Iterable[CardQuery]) -> MetricsRequest:
    return replace(request, needs=replace(request.needs, cards=frozenset(cards)))


def _all_values(builder: QueryBuilder, request: MetricsRequest) -> list[InstantQuery]:
    return [
        *builder.values(_latest_metrics(request), request.needs.recent_duty),
        *builder.reserved_memory(),
        *builder.card_values(request, unfiltered=not request.namespace),
    ]


def _pods_scopes(all_series: Iterable[Series], pods: Collection[PodKey], matchers: Sequence[str]) -> list[str]:
    """Name the pods with the labels that their series use. Return nothing if one has no series, or they are many."""
    scopes, named = set(), set()
    for series in all_series:
        pod, pod_label = pod_of(series.schema, series.labels)
        if pod and pod_label and pod in pods:
            named.add(pod)
            scopes.add((pod_label, promql.namespace_matcher(series.schema, series.labels, pod[0])))
    names = [name for _, name in pods]
    matchers_of_pods = [f"{promql.one_of(label, names)},{namespace}" for label, namespace in sorted(scopes)]
    return matchers_of_pods if len(named) == len(pods) and promql.fit_one_query(matchers_of_pods, matchers) else []


def recent_duty(
    schemas: Iterable[ExporterSchema], request: MetricsRequest, matchers: Sequence[str]
) -> list[InstantQuery]:
    builders = _in_scope(schemas, request, matchers)
    queries = (query for builder in builders for query in builder.values([Metric.DUTY], request.needs.recent_duty))
    return [query for query in queries if query.yields is Yields.RECENT_MEAN]


def gap_round(
    schemas: Collection[ExporterSchema], results: InstantResults, request: MetricsRequest, matchers: Sequence[str]
) -> list[InstantQuery]:
    queries: list[InstantQuery] = []
    for schema in schemas:
        # Two exporters have the same name for the fan, so that alone is no sign of either.
        all_series = [
            series for series in results.series(schema) if len(series.values) != 1 or Metric.FAN not in series.values
        ]
        queries += _card_values_again(schema, all_series, results.spoiled_windows, request, matchers)
        queries += _unusual_devices(schema, all_series, request, matchers)
    if request.namespace and len(schemas) > 1:
        queries += _quiet_cards(schemas, results.series(), matchers)
    return queries


def _card_values_again(
    schema: ExporterSchema,
    all_series: Iterable[Series],
    spoiled_windows: Collection[tuple[ExporterSchema, Metric]],
    request: MetricsRequest,
    matchers: Sequence[str],
) -> Iterator[InstantQuery]:
    """Ask by host and index where a UUID does not identify a card, and with a filter where a window had garbage."""
    if request.needs.cards and CardIdentities((schema, series.labels) for series in all_series).schemas_by_position:
        for builder in _in_scope([schema], request, matchers):
            yield from builder.card_values(request, by_position=True)
    else:
        spoiled = (query for query in request.needs.cards if (schema, query.metric) in spoiled_windows)
        yield from QueryBuilder(schema, _WHOLE_CLUSTER, matchers).card_values(_with_cards(request, spoiled))


def duty_anywhere(schemas: Iterable[ExporterSchema], matchers: Sequence[str]) -> list[InstantQuery]:
    queries = []
    for schema in schemas:
        builder = QueryBuilder(schema, _WHOLE_CLUSTER, matchers)
        queries += builder.scrape_times(Metric.DUTY, Metric.ENGINE) + builder.values([Metric.DUTY, Metric.ENGINE])
    return queries


def duty_of_silent_pods(
    results: InstantResults,
    samples: Sequence[DeviceSample],
    targets: Targets,
    request: MetricsRequest,
    matchers: Sequence[str],
) -> list[InstantQuery]:
    """Ask for the nodes of the pods that no series in the namespace names. Their series tell the user why."""
    if not request.namespace:
        return []
    named = {sample.pod for sample in samples}
    nodes = sorted({pod.node or "" for pod in targets.gpu_pods if pod.phase == "Running" and pod.key not in named})
    if not nodes:
        return []
    queries = []
    for schema, label in {(series.schema, _node_label(series)) for series in results.series()}:
        if label:
            on_nodes = promql.one_of_if_short(label, nodes[:_MAX_NAMED_NODES], matchers)
            queries += duty_anywhere([schema], (*matchers, on_nodes))
    return queries


def _node_label(series: Series) -> str | None:
    return next((label for label in NODE_LABELS if label in series.labels), None)


def _unusual_devices(
    schema: ExporterSchema, all_series: Iterable[Series], request: MetricsRequest, matchers: Sequence[str]
) -> Iterator[InstantQuery]:
    """Ask for MIG slices, devices without a utilisation metric, and the rest of what a namespace shares."""
    unusual = [
        series
        for series in all_series
        if series.sampled_at is None
        or series.is_mig
        or _may_be_partition(series)
        or (request.namespace and ("vgpu" in series.labels or "pod_uid" in series.labels))
    ]
    if not unusual:
        return
    builder = QueryBuilder(schema, _cards_scopes(schema, unusual, matchers), matchers)
    outside_namespace = (*_latest_metrics(request), Metric.MEMORY_RESERVED) if request.namespace else ()
    yield from builder.scrape_times(Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED, Metric.POWER)
    yield from builder.values((Metric.ENGINE, *outside_namespace), request.needs.recent_duty)
    if request.namespace:  # The values of a whole card may be in series that name no pod.
        yield from builder.card_values(request, by_position=True)


def _may_be_partition(series: Series) -> bool:
    return "gpu_partition_id" in series.labels and series.labels.get("gpu_compute_partition_type", "").lower() != "spx"


def _quiet_cards(
    schemas: Iterable[ExporterSchema], all_series: Iterable[Series], matchers: Sequence[str]
) -> Iterator[InstantQuery]:
    """Ask every exporter about a namespace's quiet cards. Its series may name another namespace's pod, or none."""
    quiet = [
        series
        for series in all_series
        if series.values.get(Metric.DUTY, 100) * series.schema.scales.get(Metric.DUTY, 1) <= IDLE_PERCENT
    ]
    if not quiet:
        return
    for schema in schemas:
        builder = QueryBuilder(schema, _cards_scopes(schema, quiet, matchers), matchers)
        yield from builder.scrape_times(Metric.DUTY) + builder.values([Metric.DUTY])


def _cards_scopes(schema: ExporterSchema, all_series: Collection[Series], matchers: Sequence[str]) -> Sequence[str]:
    """Name the cards of these series if they are few and all have a UUID."""
    uuids = {uuid_of(series.schema, series.labels)[0] or "" for series in all_series}
    if len(uuids) > _MAX_NAMED_CARDS or "" in uuids:
        return _WHOLE_CLUSTER
    used_labels = {label for series in all_series if series.schema is schema for label in series.labels}
    labels = [label for label in schema.uuid_labels if not used_labels or label in used_labels]
    scopes = [promql.one_of_uuids(label, uuids) for label in labels]
    return scopes if promql.fit_one_query(scopes, matchers) else _WHOLE_CLUSTER


def _in_scope(
    schemas: Iterable[ExporterSchema], request: MetricsRequest, matchers: Sequence[str]
) -> Iterator[QueryBuilder]:
    for schema in schemas:
        scopes = promql.in_namespace(schema, request.namespace) if request.namespace else _WHOLE_CLUSTER
        for batch in promql.scope_batches(scopes, matchers):
            yield QueryBuilder(schema, batch, matchers)


def _latest_metrics(request: MetricsRequest) -> tuple[Metric, ...]:
    return Metric.DUTY, *(_MEMORY if request.with_memory else ()), *sorted(request.needs.latest)
