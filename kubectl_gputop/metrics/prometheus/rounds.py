"""Chooses the queries of one read, in three rounds.

The first finds the devices. The second reads their values, as cheaply as those devices allow. The third fills in what
is still lacking, and on a usual cluster has nothing to ask.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import NODE_LABELS, SHARING_LABELS, ExporterSchema
from kubectl_gputop.metrics.identity import CardIdentities, uuid_of
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.instant import InstantResults, has_card_type_beyond_first_gpu
from kubectl_gputop.metrics.prometheus.queries import InstantQuery, QueryBuilder, Yields, merged
from kubectl_gputop.metrics.series import Series, pod_of
from kubectl_gputop.model.devices import IDLE_PERCENT, Metric, PodKey
from kubectl_gputop.model.history import Aggregation
from kubectl_gputop.model.samples import CardQuery, DeviceSample, MetricsRequest, Targets

_MEMORY = (Metric.MEMORY_USED, Metric.MEMORY_FREE, Metric.MEMORY_TOTAL)
_MAX_NAMED_CARDS = 20
_MAX_NAMED_NODES = 10
_WHOLE_CLUSTER = ("",)


def device_round(
    schemas: Iterable[ExporterSchema], request: MetricsRequest, matchers: Sequence[str]
) -> list[InstantQuery]:
    queries = []
    for builder in (builder for schema in schemas for builder in _in_scope(schema, request, matchers)):
        # A MIG slice may export nothing but its engine activity.
        queries += builder.scrape_times(Metric.DUTY) + builder.only_slices().values([Metric.ENGINE])
        if request.only_targets:
            queries += builder.card_values(_with_cards(request, _error_windows(request)))
    return queries


def _error_windows(request: MetricsRequest) -> set[CardQuery]:
    """These are read for the whole namespace, since an error may lie in the series of the card's previous pod."""
    return {query for query in request.needs.cards if query.seconds and query.aggregation is Aggregation.MAX}


def value_round(
    schemas: Iterable[ExporterSchema],
    all_series: Collection[Series],
    request: MetricsRequest,
    matchers: Sequence[str],
    pods: Collection[PodKey] = (),
) -> list[InstantQuery]:
    """`all_series` are those of the first round. With `pods`, the values of other pods may be left out."""
    queries = []
    for schema in schemas:
        own_series = [series for series in all_series if series.schema is schema]
        # Whether a ratio is really in percent shows only in the values of the node's other GPUs.
        if schema.scales.get(Metric.DUTY, 1) == 1 and (scopes := _pods_scopes(own_series, pods, matchers)):
            of_pods = _with_cards(request, request.needs.cards - _error_windows(request))
            queries += merged(_all_values(QueryBuilder(schema, scopes, matchers), of_pods))
            continue
        by_card = not request.namespace and _has_one_series_per_card(own_series)
        for builder in _in_scope(schema, request, matchers):
            queries += _all_values(builder, request, by_card)
    return queries


def _with_cards(request: MetricsRequest, cards: Iterable[CardQuery]) -> MetricsRequest:
    return replace(request, needs=replace(request.needs, cards=frozenset(cards)))


def _all_values(builder: QueryBuilder, request: MetricsRequest, by_card: bool = False) -> list[InstantQuery]:
    return [
        *builder.values(_latest_metrics(request), request.needs.recent_duty, by_card),
        *builder.or_first_gpu().reserved_memory(),
        *builder.card_values(request, unfiltered=not request.namespace),
    ]


def _has_one_series_per_card(all_series: Sequence[Series]) -> bool:
    """Slices, shared cards, HA pairs and double scraping all give a card several series."""
    if not all_series:
        return False
    schema = all_series[0].schema
    part_labels = {*schema.slice_labels, *SHARING_LABELS}
    uuids = {uuid_of(schema, series.labels)[0] for series in all_series if part_labels.isdisjoint(series.labels)}
    return len(uuids - {None}) == len(all_series)


def _pods_scopes(all_series: Iterable[Series], pods: Collection[PodKey], matchers: Sequence[str]) -> list[str]:
    """Names the pods with the labels that their series use. Returns nothing if one has no series, or they are many."""
    scopes, named = set(), set()
    for series in all_series if pods else ():
        pod, pod_label = pod_of(series.schema, series.labels)
        if pod and pod_label and pod in pods:
            named.add(pod)
            scopes.add((pod_label, promql.namespace_matcher(series.schema, series.labels, pod[0])))
    names = [name for _, name in pods]
    matchers_of_pods = [f"{promql.one_of(label, names)},{namespace}" for label, namespace in sorted(scopes)]
    return matchers_of_pods if len(named) == len(pods) and promql.fit_one_query(matchers_of_pods, matchers) else []


def values_of_unmatched(
    results: InstantResults, request: MetricsRequest, matchers: Sequence[str]
) -> list[InstantQuery]:
    """Asks again, with all labels, for the devices that have some value but no duty."""
    queries = []
    for schema in {series.schema for series in results.unmatched}:
        unmatched = [series for series in results.unmatched if series.schema is schema]
        builder = QueryBuilder(schema, _cards_scopes(schema, unmatched, matchers), matchers)
        queries += builder.values(_latest_metrics(request), request.needs.recent_duty)
    return queries


def recent_duty(
    schemas: Iterable[ExporterSchema], request: MetricsRequest, matchers: Sequence[str]
) -> list[InstantQuery]:
    builders = (builder for schema in schemas for builder in _in_scope(schema, request, matchers))
    queries = (query for builder in builders for query in builder.values([Metric.DUTY], request.needs.recent_duty))
    return [query for query in queries if query.yields is Yields.RECENT_MEAN]


def gap_round(
    schemas: Collection[ExporterSchema], results: InstantResults, request: MetricsRequest, matchers: Sequence[str]
) -> list[InstantQuery]:
    queries = []
    for schema in schemas:
        # Two exporters have the same name for the fan, so that alone is no sign of either.
        all_series = [
            series for series in results.series(schema) if len(series.values) != 1 or Metric.FAN not in series.values
        ]
        if not request.namespace and has_card_type_beyond_first_gpu(all_series):
            queries += QueryBuilder(schema, _WHOLE_CLUSTER, matchers).reserved_memory()
        if request.needs.cards and CardIdentities((schema, series.labels) for series in all_series).schemas_by_position:
            for builder in _in_scope(schema, request, matchers):
                queries += builder.card_values(request, by_position=True)
        elif spoiled := {query for query in request.needs.cards if (schema, query.metric) in results.spoiled_windows}:
            builder = QueryBuilder(schema, _WHOLE_CLUSTER, matchers)
            queries += builder.card_values(_with_cards(request, spoiled))
        queries += _unusual_devices(schema, all_series, request, matchers)
    if request.namespace and len(schemas) > 1:
        queries += _second_opinions(schemas, results.series(), matchers)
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
        for query in duty_anywhere(
            [schema], (*matchers, promql.one_of_if_short(label, nodes[:_MAX_NAMED_NODES], matchers))
        )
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


def _second_opinions(
    schemas: Iterable[ExporterSchema], all_series: Iterable[Series], matchers: Sequence[str]
) -> Iterator[InstantQuery]:
    """Asks every exporter about a namespace's quiet cards. Its series may name another namespace's pod, or none."""
    quiet = [
        series
        for series in all_series
        if series.values.get(Metric.DUTY, 100) * series.schema.scales.get(Metric.DUTY, 1) <= IDLE_PERCENT
    ]
    for schema in schemas if quiet else ():
        builder = QueryBuilder(schema, _cards_scopes(schema, quiet, matchers), matchers)
        yield from builder.scrape_times(Metric.DUTY) + builder.values([Metric.DUTY])


def _cards_scopes(schema: ExporterSchema, all_series: Collection[Series], matchers: Sequence[str]) -> Sequence[str]:
    """Names the cards of these series if they are few and all have a UUID."""
    uuids = {uuid_of(series.schema, series.labels)[0] or "" for series in all_series}
    if len(uuids) > _MAX_NAMED_CARDS or "" in uuids:
        return _WHOLE_CLUSTER
    own = [series for series in all_series if series.schema is schema]
    labels = [label for label in schema.uuid_labels if not own or any(label in series.labels for series in own)]
    scopes = [promql.one_of_uuids(label, uuids) for label in labels]
    return scopes if promql.fit_one_query(scopes, matchers) else _WHOLE_CLUSTER


def _in_scope(schema: ExporterSchema, request: MetricsRequest, matchers: Sequence[str]) -> list[QueryBuilder]:
    scopes = promql.in_namespace(schema, request.namespace) if request.namespace else _WHOLE_CLUSTER
    return [QueryBuilder(schema, batch, matchers) for batch in promql.scope_batches(scopes, matchers)]


def _latest_metrics(request: MetricsRequest) -> tuple[Metric, ...]:
    return Metric.DUTY, *(_MEMORY if request.with_memory else ()), *sorted(request.needs.latest)
