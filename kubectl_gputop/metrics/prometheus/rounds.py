"""Chooses the queries of one read. The queries of a round are sent together.

The first round asks for the devices and their values. For a single job it asks only for the namespace's devices, and
a second round for that job's values. The gap round then asks for what is still lacking, which is usually nothing.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import NODE_LABELS, ExporterSchema
from kubectl_gputop.metrics.identity import CardIdentities, uuid_of
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.instant import InstantResults
from kubectl_gputop.metrics.prometheus.queries import InstantQuery, QueryBuilder, merged
from kubectl_gputop.metrics.series import Series, pod_of
from kubectl_gputop.model.devices import IDLE_PERCENT, Metric, PodKey
from kubectl_gputop.model.history import Aggregation
from kubectl_gputop.model.samples import CardQuery, DeviceSample, MetricsRequest, Targets

_MAX_NAMED_CARDS = 20
_MAX_NAMED_NODES = 10
_WHOLE_CLUSTER = ("",)
_Queries = Iterator[InstantQuery]


class Rounds(Struct, frozen=True):
    """The queries that answer one request, from the series of these exporters that fit the `matchers`."""

    request: MetricsRequest
    schemas: Collection[ExporterSchema]
    matchers: tuple[str, ...]

    def narrowed(self, matcher: str) -> "Rounds":
        return replace(self, matchers=(*self.matchers, matcher))

    def devices(self) -> _Queries:
        for builder in self._in_scope(self.schemas):
            yield from builder.scrape_times(Metric.DUTY)
            yield from builder.only_slices().values([Metric.ENGINE])  # A MIG slice may export nothing else.
            if self.request.only_targets:
                yield from builder.card_values(self._error_windows())

    def values(self) -> _Queries:
        for builder in self._in_scope(self.schemas):
            yield from builder.all_values(self.request.needs.cards)

    def values_of_pods(self, pods: Collection[PodKey], results: InstantResults) -> _Queries:
        """Ask for the values of these pods alone, where the devices in `results` show how their series name them."""
        for schema in self.schemas:
            # Whether a ratio is really in percent shows only in the values of the node's other GPUs.
            if schema.scales.get(Metric.DUTY, 1) == 1 and (scopes := self._pods_scopes(results.series(schema), pods)):
                cards = self.request.needs.cards - self._error_windows()
                yield from merged(self._builder(schema, scopes).all_values(cards))
            else:
                yield from replace(self, schemas=[schema]).values()

    def _error_windows(self) -> set[CardQuery]:
        """Return the queries that need the whole namespace: an error may be in the series of a card's previous pod."""
        return {query for query in self.request.needs.cards if query.seconds and query.aggregation is Aggregation.MAX}

    def gaps(self, results: InstantResults) -> _Queries:
        for schema in self.schemas:
            # Two exporters have the same name for the fan, so that alone is no sign of either.
            all_series = [series for series in results.series(schema) if list(series.values) != [Metric.FAN]]
            yield from self._card_values_again(schema, all_series, results)
            yield from self._unusual_devices(schema, all_series)
        if self.request.namespace and len(self.schemas) > 1:
            yield from self._idle_cards(results.series())

    def _card_values_again(self, schema: ExporterSchema, all_series: list[Series], results: InstantResults) -> _Queries:
        """Ask by host and index where a UUID does not identify a card, and with a filter where a window had garbage."""
        cards = self.request.needs.cards
        if cards and CardIdentities((schema, series.labels) for series in all_series).schemas_by_position:
            for builder in self._in_scope([schema]):
                yield from builder.card_values(cards, by_position=True)
        else:
            spoiled = [query for query in cards if (schema, query.metric) in results.spoiled_windows]
            yield from self._builder(schema, _WHOLE_CLUSTER).card_values(spoiled)

    def _unusual_devices(self, schema: ExporterSchema, all_series: Iterable[Series]) -> _Queries:
        """Ask for MIG slices, devices without a utilisation metric, and the rest of what a namespace shares."""
        request = self.request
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
        builder = self._builder(schema, self._cards_scopes(schema, unusual))
        yield from builder.scrape_times(Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED, Metric.POWER)
        yield from builder.values([Metric.ENGINE]) + builder.recent_mean(Metric.ENGINE)
        if request.namespace:  # The values of a whole card may be in series that name no pod.
            yield from builder.values([*request.latest_metrics, Metric.MEMORY_RESERVED])
            yield from builder.recent_mean(Metric.DUTY) + builder.card_values(request.needs.cards, by_position=True)

    def _idle_cards(self, all_series: Iterable[Series]) -> _Queries:
        """Ask every exporter about a namespace's idle cards. Its series may name another namespace's pod, or none."""
        idle = [
            series
            for series in all_series
            if series.values.get(Metric.DUTY, 100) * series.schema.scales.get(Metric.DUTY, 1) <= IDLE_PERCENT
        ]
        if idle:
            for schema in self.schemas:
                yield from self._builder(schema, self._cards_scopes(schema, idle)).timed_values(Metric.DUTY)

    def recent_duty(self) -> _Queries:
        for builder in self._in_scope(self.schemas):
            yield from builder.recent_mean(Metric.DUTY)

    def duty_anywhere(self) -> _Queries:
        for schema in self.schemas:
            yield from self._builder(schema, _WHOLE_CLUSTER).timed_values(Metric.DUTY, Metric.ENGINE)

    def duty_of_silent_pods(self, targets: Targets, samples: list[DeviceSample], results: InstantResults) -> _Queries:
        """Ask for the nodes of the pods that no series in the namespace names. Their series tell the user why."""
        if not self.request.namespace:
            return
        named = {sample.pod for sample in samples}
        nodes = sorted({pod.node or "" for pod in targets.gpu_pods if pod.phase == "Running" and pod.key not in named})
        for schema, label in {(series.schema, _node_label(series)) for series in results.series()}:
            if nodes and label:
                on_nodes = promql.one_of_if_short(label, nodes[:_MAX_NAMED_NODES], self.matchers)
                yield from replace(self, schemas=[schema]).narrowed(on_nodes).duty_anywhere()

    def _pods_scopes(self, all_series: Iterable[Series], pods: Collection[PodKey]) -> list[str]:
        """Name the pods with the labels that their series use. Return nothing if one has no series, or for many."""
        spellings, named = set(), set()
        for series in all_series:
            pod, pod_label = pod_of(series.schema, series.labels)
            if pod and pod_label and pod in pods:
                named.add(pod)
                spellings.add((pod_label, promql.namespace_matcher(series.schema, series.labels, pod[0])))
        names = [name for _, name in pods]
        scopes = [f"{promql.one_of(label, names)},{namespace}" for label, namespace in sorted(spellings)]
        return scopes if len(named) == len(pods) and promql.fit_one_query(scopes, self.matchers) else []

    def _cards_scopes(self, schema: ExporterSchema, all_series: Collection[Series]) -> Sequence[str]:
        """Name the cards of these series if they are few and all have a UUID."""
        uuids = {uuid_of(series.schema, series.labels)[0] or "" for series in all_series}
        if len(uuids) > _MAX_NAMED_CARDS or "" in uuids:
            return _WHOLE_CLUSTER
        used_labels = {label for series in all_series if series.schema is schema for label in series.labels}
        labels = [label for label in schema.uuid_labels if not used_labels or label in used_labels]
        scopes = [promql.one_of_uuids(label, uuids) for label in labels]
        return scopes if promql.fit_one_query(scopes, self.matchers) else _WHOLE_CLUSTER

    def _in_scope(self, schemas: Iterable[ExporterSchema]) -> Iterator[QueryBuilder]:
        namespace = self.request.namespace
        for schema in schemas:
            scopes = promql.in_namespace(schema, namespace) if namespace else _WHOLE_CLUSTER
            for batch in promql.scope_batches(scopes, self.matchers):
                yield self._builder(schema, batch)

    def _builder(self, schema: ExporterSchema, scopes: Sequence[str]) -> QueryBuilder:
        return QueryBuilder(self.request, schema, scopes, self.matchers)


def _node_label(series: Series) -> str | None:
    return next((label for label in NODE_LABELS if label in series.labels), None)


def _may_be_partition(series: Series) -> bool:
    return "gpu_partition_id" in series.labels and series.labels.get("gpu_compute_partition_type", "").lower() != "spx"
