"""The instant queries that make up one read of Prometheus."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.metrics import exporters
from kubectl_gputop.metrics.exporters import FALSE_ON_MIG, STAND_INS, ExporterSchema, identifying_labels, raw_limit
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.model.devices import RECENT_SECONDS, Metric
from kubectl_gputop.model.history import Aggregation
from kubectl_gputop.model.samples import CardQuery, MetricsRequest

CARD_TYPE_LABELS = ("job", "instance", "Hostname", "hostname", "modelName", "modelname", *exporters.PROFILE_LABELS)
"""Devices that agree in these labels are of one type, in one node."""


class Yields(Enum):
    """What the results of a query are."""

    SCRAPE_TIME = auto()
    LATEST_VALUE = auto()
    RECENT_MEAN = auto()
    RESERVED_MEMORY = auto()
    CARD_VALUE = auto()


class InstantQuery(Struct, frozen=True):
    """The PromQL of one request, and what its results mean."""

    schema: ExporterSchema
    yields: Yields
    text: str
    metric: Metric = Metric.DUTY
    parts: "tuple[InstantQuery, ...]" = ()
    """The queries that this one merges. Each result has the `tag` of its part."""
    unfiltered: bool = False
    """The result is of a window that may have garbage in it."""

    @property
    def tag(self) -> str:
        return f"{self.yields.name}:{self.metric.name}"


class QueryBuilder(Struct, frozen=True):
    """Builds queries on one exporter's series. A series counts if it fits any of the `scopes`, and all `matchers`."""

    request: MetricsRequest
    schema: ExporterSchema
    scopes: Sequence[str]
    matchers: Sequence[str]

    def only_slices(self) -> "QueryBuilder":
        slices = [f'{label}!=""' for label in self.schema.slice_labels]
        return replace(self, scopes=[",".join(filter(None, pair)) for pair in product(self.scopes, slices)])

    def _selectors(self, metric: Metric, matcher: str = "") -> list[str]:
        if not (name := self.schema.metrics.get(metric)):
            return []
        return [promql.selector(name, scope, self.schema.required, matcher, *self.matchers) for scope in self.scopes]

    def _per_series(self, yields: Yields, metric: Metric, terms: list[str]) -> list[InstantQuery]:
        details = exporters.DETAIL_LABELS if yields is Yields.SCRAPE_TIME else ()
        labels = ",".join((*identifying_labels(self.schema), *details))
        text = f"{'avg' if metric in self.schema.averaged else 'max'} by({labels})({' or '.join(terms)})"
        return [InstantQuery(self.schema, yields, text, metric)] if terms else []

    def scrape_times(self, *metrics: Metric) -> list[InstantQuery]:
        # An instant result carries the time of the query; only timestamp() gives that of the scrape.
        terms = [f"timestamp({selector})" for metric in metrics for selector in self._selectors(metric)]
        return self._per_series(Yields.SCRAPE_TIME, Metric.DUTY, terms)

    def values(self, metrics: Iterable[Metric]) -> list[InstantQuery]:
        return [
            query
            for metric in metrics
            for query in self._per_series(Yields.LATEST_VALUE, metric, self._selectors(metric))
        ]

    def timed_values(self, *metrics: Metric) -> list[InstantQuery]:
        return self.scrape_times(*metrics) + self.values(metrics)

    def recent_mean(self, metric: Metric) -> list[InstantQuery]:
        means = [f"avg_over_time({selector}[{RECENT_SECONDS}s])" for selector in self._selectors(metric)]
        return self._per_series(Yields.RECENT_MEAN, metric, means) if self.request.needs.recent_duty else []

    def all_values(self, cards: Iterable[CardQuery]) -> list[InstantQuery]:
        per_series = self.values(self.request.latest_metrics) + self.recent_mean(Metric.DUTY)
        return per_series + self._reserved_memory() + self.card_values(cards, unfiltered=not self.request.namespace)

    def _reserved_memory(self) -> list[InstantQuery]:
        """Ask for what the driver keeps for itself, once for each type of card in a node, since it is the same."""
        selectors = " or ".join(self._selectors(Metric.MEMORY_RESERVED))
        text = f"min by({','.join(CARD_TYPE_LABELS)})({selectors})"
        return [InstantQuery(self.schema, Yields.RESERVED_MEMORY, text)] if selectors else []

    def card_values(
        self, cards: Iterable[CardQuery], by_position: bool = False, unfiltered: bool = False
    ) -> list[InstantQuery]:
        """Ask for the values of whole cards, told apart by UUID, and with `by_position` also by host and index.

        Filtering garbage out of a window doubles its cost. With `unfiltered`, garbage shows in the results instead.
        """
        position = (*exporters.HOST_LABELS, *exporters.INDEX_LABELS) if by_position else ()
        labels = ",".join((*self.schema.uuid_labels, *position))
        latest: list[InstantQuery] = []
        windowed: list[InstantQuery] = []
        for query in _one_per_metric(cards):
            scale = self.schema.scales.get(query.metric, 1)
            threshold = f">={query.at_least / scale:f}" if query.at_least and not self.request.every_card else ""
            if query.seconds and unfiltered and query.metric not in STAND_INS:
                windowed += self._unfiltered_window(query, labels, threshold)
            elif text := self._with_stand_in(query, labels):
                text = f"({text}){threshold}" if threshold else text
                queries = windowed if query.seconds else latest
                queries.append(InstantQuery(self.schema, Yields.CARD_VALUE, text, query.metric))
        # For one namespace a request costs more than its latest values. Slower queries stay apart, to run in parallel.
        return windowed + (merged(latest) if self.request.namespace else latest)

    def _with_stand_in(self, query: CardQuery, labels: str) -> str | None:
        text, stand_in = self._card_term(query, query.metric, labels), STAND_INS.get(query.metric)
        if not (text and stand_in and (fallback := self._card_term(query, stand_in, labels))):
            return text
        if stand_in is Metric.DRAM_ACTIVITY:  # It is a ratio, and may overshoot a little.
            factor = 100 / self.schema.scales.get(query.metric, 1)
            fallback = f"clamp_max({fallback}<={raw_limit(self.schema, stand_in):g},1)*{factor:g}"
        return f"{text} or {fallback}"

    def _card_selectors(self, metric: Metric) -> list[str]:
        whole_cards = ",".join(f'{label}=""' for label in exporters.MIG_LABELS)
        return self._selectors(metric, whole_cards if metric in FALSE_ON_MIG else "")

    def _unfiltered_window(self, query: CardQuery, labels: str, threshold: str) -> list[InstantQuery]:
        if not (selectors := self._card_selectors(query.metric)):
            return []

        def aggregated(operator: str, comparison: str) -> str:
            terms = (f"{operator}_over_time({selector}[{query.seconds:.0f}s]){comparison}" for selector in selectors)
            return f"{operator} by({labels})({' or '.join(terms)})"

        if query.aggregation is Aggregation.MEAN:  # A mean may hide garbage, so a second query looks for it.
            limit = raw_limit(self.schema, query.metric)
            texts = [aggregated("avg", "") + threshold, aggregated("max", f">{limit:f}")]
        else:
            texts = [aggregated("max", threshold)]
        return [InstantQuery(self.schema, Yields.CARD_VALUE, text, query.metric, unfiltered=True) for text in texts]

    def _card_term(self, query: CardQuery, metric: Metric, labels: str) -> str | None:
        if not (selectors := self._card_selectors(metric)):
            return None
        if not query.seconds:
            return f"max by({labels})({' or '.join(selectors)})"
        limit = f"{raw_limit(self.schema, metric):f}"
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


def merged(queries: Iterable[InstantQuery]) -> list[InstantQuery]:
    """Join queries for different values into as few as fit into URLs."""
    parts = (part for query in queries for part in query.parts or (query,))
    by_term = {promql.tagged(part.text, part.tag): part for part in parts}
    joined = []
    for terms in promql.batches(by_term, promql.MAX_QUERY_LENGTH):
        batch = tuple(by_term[term] for term in terms)
        joined.append(replace(batch[0], text=" or ".join(terms), parts=batch) if len(batch) > 1 else batch[0])
    return joined


def _one_per_metric(queries: Iterable[CardQuery]) -> list[CardQuery]:
    """Keep each metric's longest window and lowest threshold, since an answer has one value per card."""
    widest: dict[Metric, CardQuery] = {}
    for query in sorted(queries, key=lambda query: (query.metric, query.seconds, query.aggregation)):
        widest[query.metric] = replace(query, at_least=min(query.at_least, widest.get(query.metric, query).at_least))
    return list(widest.values())
