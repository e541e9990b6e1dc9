"""The instant queries that make up one read of Prometheus."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import (
    DETAIL_LABELS,
    FALSE_ON_MIG,
    HOST_LABELS,
    INDEX_LABELS,
    MIG_LABELS,
    PROFILE_LABELS,
    STAND_INS,
    ExporterSchema,
    identifying_labels,
    raw_limit,
)
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.model.devices import RECENT_SECONDS, Metric
from kubectl_gputop.model.history import Aggregation
from kubectl_gputop.model.samples import CardQuery, MetricsRequest

CARD_TYPE_LABELS = ("job", "instance", "Hostname", "hostname", "modelName", "modelname", *PROFILE_LABELS)
"""Devices that agree in these labels are of one type, in one node."""


class Yields(Enum):
    """What the results of a query are."""

    SCRAPE_TIME = auto()
    LATEST_VALUE = auto()
    RECENT_MEAN = auto()
    RESERVED_MEMORY = auto()
    CARD_VALUE = auto()


class InstantQuery(Struct, frozen=True):
    schema: ExporterSchema
    yields: Yields
    text: str
    metric: Metric = Metric.DUTY
    parts: "tuple[InstantQuery, ...]" = ()
    """The queries that this one merges. Each result is tagged with the name of its part's metric."""


class QueryBuilder:
    """Builds queries on one exporter's series. A series counts if it fits any of the `scopes`, and all `matchers`."""

    def __init__(self, schema: ExporterSchema, scopes: Sequence[str], matchers: Sequence[str]) -> None:
        self._schema, self._scopes, self._matchers = schema, scopes, matchers

    def narrowed(self, matcher: str) -> "QueryBuilder":
        return QueryBuilder(self._schema, self._scopes, (matcher, *self._matchers))

    def only_slices(self) -> "QueryBuilder":
        labels = self._schema.slice_labels
        scopes = [",".join(filter(None, (scope, f'{label}!=""'))) for scope in self._scopes for label in labels]
        return QueryBuilder(self._schema, scopes, self._matchers)

    def or_first_gpu(self) -> "QueryBuilder":
        """In a whole cluster, each node's first GPU stands for the others."""
        return QueryBuilder(self._schema, [scope or 'gpu="0"' for scope in self._scopes], self._matchers)

    def _selectors(self, metric: Metric) -> list[str]:
        if not (name := self._schema.metrics.get(metric)):
            return []
        return [promql.selector(name, scope, self._schema.required, *self._matchers) for scope in self._scopes]

    def _per_series(self, yields: Yields, metric: Metric, terms: list[str], *more_labels: str) -> list[InstantQuery]:
        labels = ",".join((*identifying_labels(self._schema), *more_labels))
        text = f"{'avg' if metric in self._schema.averaged else 'max'} by({labels})({' or '.join(terms)})"
        return [InstantQuery(self._schema, yields, text, metric)] if terms else []

    def scrape_times(self, *metrics: Metric) -> list[InstantQuery]:
        # An instant result carries the time of the query; only timestamp() gives that of the scrape.
        terms = [f"timestamp({selector})" for metric in metrics for selector in self._selectors(metric)]
        return self._per_series(Yields.SCRAPE_TIME, Metric.DUTY, terms, *DETAIL_LABELS)

    def values(self, metrics: Iterable[Metric], recent_duty: bool = False) -> list[InstantQuery]:
        queries = []
        for metric in metrics:
            selectors = self._selectors(metric)
            queries += self._per_series(Yields.LATEST_VALUE, metric, selectors)
            if recent_duty and metric in (Metric.DUTY, Metric.ENGINE):
                means = [f"avg_over_time({selector}[{RECENT_SECONDS}s])" for selector in selectors]
                queries += self._per_series(Yields.RECENT_MEAN, metric, means)
        return queries

    def reserved_memory(self) -> list[InstantQuery]:
        """What the driver keeps for itself depends only on it and the type of card, so one value serves many."""
        selectors = " or ".join(self._selectors(Metric.MEMORY_RESERVED))
        text = f"min by({','.join(CARD_TYPE_LABELS)})({selectors})"
        return [InstantQuery(self._schema, Yields.RESERVED_MEMORY, text)] if selectors else []

    def card_values(self, request: MetricsRequest, by_position: bool = False) -> list[InstantQuery]:
        """The values of whole cards. Cards are told apart by UUID, and `by_position` also by their host and index."""
        labels = ",".join((*self._schema.uuid_labels, *((*HOST_LABELS, *INDEX_LABELS) if by_position else ())))
        latest: list[InstantQuery] = []
        windowed: list[InstantQuery] = []
        for query in _one_per_metric(request.needs.cards):
            if not (text := self._by_card(query, query.metric, labels)):
                continue
            scale = self._schema.scales.get(query.metric, 1)
            if (stand_in := STAND_INS.get(query.metric)) and (fallback := self._by_card(query, stand_in, labels)):
                if stand_in is Metric.DRAM_ACTIVITY:  # It is a ratio, and may overshoot a little.
                    fallback = f"clamp_max({fallback}<={raw_limit(self._schema, stand_in):g},1)*{100 / scale:g}"
                text = f"{text} or {fallback}"
            if query.at_least and not request.every_card:
                text = f"({text})>={query.at_least / scale:f}"
            queries = windowed if query.seconds else latest
            queries.append(InstantQuery(self._schema, Yields.CARD_VALUE, text, query.metric))
        # For one namespace a request costs more than its latest values. Slower queries stay apart, to run in parallel.
        return windowed + (_merged(latest) if request.namespace else latest)

    def _by_card(self, query: CardQuery, metric: Metric, labels: str) -> str | None:
        whole_cards = ",".join(f'{label}=""' for label in MIG_LABELS)
        selectors = (self.narrowed(whole_cards) if metric in FALSE_ON_MIG else self)._selectors(metric)
        if not selectors:
            return None
        if not query.seconds:
            return f"max by({labels})({' or '.join(selectors)})"
        limit = f"{raw_limit(self._schema, metric):f}"
        averaged = query.aggregation is Aggregation.MEAN
        terms = []
        for selector in selectors:
            window = f"{selector}[{query.seconds:.0f}s]"
            if averaged:
                valid = f"avg_over_time({window})>=0 unless max_over_time({window})>{limit}"
            else:
                valid = f"max_over_time({window})<={limit}"
            # The latest sample stands in for a window that has garbage in it.
            terms.append(f"({valid}) or {selector}>=0<={limit}")
        return f"{'avg' if averaged else 'max'} by({labels})({' or '.join(terms)})"


def _merged(queries: Iterable[InstantQuery]) -> list[InstantQuery]:
    """Joins queries for different metrics into as few as fit into URLs."""
    by_term = {promql.tagged(query.text, query.metric.name): query for query in queries}
    merged = []
    for terms in promql.batches(by_term, promql.MAX_QUERY_LENGTH):
        parts = tuple(by_term[term] for term in terms)
        merged.append(replace(parts[0], text=" or ".join(terms), parts=parts) if len(parts) > 1 else parts[0])
    return merged


def _one_per_metric(queries: Iterable[CardQuery]) -> list[CardQuery]:
    """An answer has one value for each metric and card, so the longest window and the lowest threshold count."""
    widest: dict[Metric, CardQuery] = {}
    for query in sorted(queries, key=lambda query: (query.metric, query.seconds, query.aggregation)):
        widest[query.metric] = replace(query, at_least=min(query.at_least, widest.get(query.metric, query).at_least))
    return list(widest.values())
