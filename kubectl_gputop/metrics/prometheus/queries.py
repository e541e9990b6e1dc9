"""The instant queries that make up one read of Prometheus."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from msgspec import Struct

from kubectl_gputop.metrics.exporters import DETAIL_LABELS, ExporterSchema, identifying_labels, raw_limit
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.model.devices import RECENT_SECONDS, Metric
from kubectl_gputop.model.samples import CardQuery

CARD_TYPE_LABELS = ("job", "instance", "Hostname", "hostname", "modelName", "GPU_I_PROFILE")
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


class QueryBuilder:
    """Builds queries on one exporter's series. A series counts if it fits any of the `scopes`, and all `matchers`."""

    def __init__(self, schema: ExporterSchema, scopes: Sequence[str], matchers: Sequence[str]) -> None:
        self._schema, self._scopes, self._matchers = schema, scopes, matchers

    def narrowed(self, matcher: str) -> "QueryBuilder":
        return QueryBuilder(self._schema, self._scopes, (matcher, *self._matchers))

    def or_first_gpu(self, matcher: str = 'gpu="0"') -> "QueryBuilder":
        """In a whole cluster, each node's first GPU stands for the others."""
        return QueryBuilder(self._schema, [scope or matcher for scope in self._scopes], self._matchers)

    def _selectors(self, metric: Metric) -> list[str]:
        if not (name := self._schema.metrics.get(metric)):
            return []
        return [promql.selector(name, scope, self._schema.required, *self._matchers) for scope in self._scopes]

    def _per_series(self, yields: Yields, metric: Metric, terms: list[str], *more_labels: str) -> list[InstantQuery]:
        labels = ",".join((*identifying_labels(self._schema), *more_labels))
        return [InstantQuery(self._schema, yields, f"max by({labels})({' or '.join(terms)})", metric)] if terms else []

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

    def card_values(self, card_queries: Iterable[CardQuery], every_card: bool) -> list[InstantQuery]:
        terms = []
        for query in sorted(card_queries, key=lambda query: query.metric):
            if not (selectors := self._selectors(query.metric)):
                continue
            if every_card:
                exported = " or ".join(self.or_first_gpu('gpu=~"0|"')._selectors(query.metric))
                terms.append(promql.tagged(f"count({exported})", query.metric))
            if query.seconds:
                selectors = [f"max_over_time({selector}[{query.seconds:.0f}s])" for selector in selectors]
            bounds = f">={query.at_least:g}<={raw_limit(self._schema, query.metric):.0f}"
            highest = f"max by({','.join(self._schema.uuid_labels)})(({' or '.join(selectors)}){bounds})"
            terms.append(promql.tagged(highest, query.metric))
        return [InstantQuery(self._schema, Yields.CARD_VALUE, " or ".join(terms))] if terms else []
