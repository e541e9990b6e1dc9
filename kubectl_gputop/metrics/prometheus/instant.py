"""Puts the replies to instant queries together again as series."""

import threading
from collections.abc import Callable, Collection, Iterable

from kubectl_gputop.metrics.exporters import DETAIL_LABELS, ExporterSchema
from kubectl_gputop.metrics.identity import CardIdentities
from kubectl_gputop.metrics.prometheus.client import InstantSample
from kubectl_gputop.metrics.prometheus.promql import TAG
from kubectl_gputop.metrics.prometheus.queries import CARD_TYPE_LABELS, InstantQuery, Yields
from kubectl_gputop.metrics.series import CardValues, Series, card_value
from kubectl_gputop.model.devices import Metric


class InstantResults:
    """Collects the replies of one read. They may arrive in any order, on any thread."""

    def __init__(self) -> None:
        self._card_samples: list[tuple[InstantQuery, InstantSample]] = []
        self._earlier_card_samples: list[tuple[InstantQuery, InstantSample]] = []
        self._adopted: list[Series] = []
        self._series: dict[tuple[ExporterSchema, frozenset[tuple[str, str]]], Series] = {}
        self._reserved_memory: dict[tuple[object, ...], float] = {}
        self._lock = threading.Lock()

    def add(self, query: InstantQuery, samples: list[InstantSample]) -> None:
        if query.parts:
            for part in query.parts:
                self.add(part, [sample for sample in samples if sample.labels.get(TAG) == part.metric.name])
            return
        schema, metric = query.schema, query.metric
        with self._lock:
            match query.yields:
                case Yields.LATEST_VALUE:
                    for sample in samples:
                        self._series_of(schema, sample.labels).values[metric] = sample.value
                case Yields.RECENT_MEAN:
                    for sample in samples:
                        self._series_of(schema, sample.labels).recent[metric] = sample.value
                case Yields.SCRAPE_TIME:
                    for sample in samples:
                        self._add_scrape_time(schema, sample)
                case Yields.RESERVED_MEMORY:
                    for sample in samples:
                        self._reserved_memory[_card_type(schema, sample.labels)] = sample.value
                case Yields.CARD_VALUE:
                    self._card_samples += ((query, sample) for sample in samples)

    def _series_of(self, schema: ExporterSchema, labels: dict[str, str]) -> Series:
        key = schema, frozenset(labels.items())
        return self._series.get(key) or self._series.setdefault(key, Series(schema, labels))

    def _add_scrape_time(self, schema: ExporterSchema, sample: InstantSample) -> None:
        """This query alone brings the descriptive labels, which are no part of a series' key."""
        details = {name: sample.labels.pop(name) for name in DETAIL_LABELS if name in sample.labels}
        series = self._series_of(schema, sample.labels)
        series.labels.update(details)
        series.sampled_at = sample.value

    def card_values(self, identities: CardIdentities) -> CardValues:
        """The values by card. Which card a value belongs to is known only once all series are in."""
        values = _by_card(self._card_samples, identities)
        adopted_cards = {identities.card_of(series.schema, series.labels) for series in self._adopted}
        for metric, by_card in _by_card(self._earlier_card_samples, identities).items():
            for card in by_card.keys() & adopted_cards:
                values.setdefault(metric, {}).setdefault(card, by_card[card])
        return values

    def adopt(self, earlier: "InstantResults", is_wanted: Callable[[Series], bool]) -> None:
        """Adds some series of an earlier read, and the card values that this one lacks for them."""
        adopted = {key: series for key, series in earlier._series.items() if is_wanted(series)}
        for key in adopted.keys() & self._series.keys():  # A mean reaches further back than the lookback.
            adopted[key].recent |= self._series[key].recent
        self._series |= adopted
        self._reserved_memory = earlier._reserved_memory | self._reserved_memory
        self._adopted += adopted.values()
        self._earlier_card_samples += earlier._card_samples

    def series(self, schema: ExporterSchema | None = None) -> list[Series]:
        return [series for series in self._series.values() if schema is None or series.schema is schema]

    def completed_series(self) -> Collection[Series]:
        """The series, each with the reserved memory of its type of card."""
        for series in self._series.values() if self._reserved_memory else ():
            if (reserved := self._reserved_memory.get(_card_type(series.schema, series.labels))) is not None:
                series.values.setdefault(Metric.MEMORY_RESERVED, reserved)
        return self._series.values()


def _by_card(samples: Iterable[tuple[InstantQuery, InstantSample]], identities: CardIdentities) -> CardValues:
    values: CardValues = {}
    for query, sample in samples:
        by_card = values.setdefault(query.metric, {})
        card = identities.card_of(query.schema, sample.labels)
        if card and (value := card_value(query.schema, query.metric, sample.value)) is not None:
            by_card[card] = max(value, by_card.get(card, 0))  # Two exporters may report the same card.
    return values


def has_card_type_beyond_first_gpu(all_series: Collection[Series]) -> bool:
    """Whether some node has a type of card or slice that its GPU 0 does not stand for."""
    first = {_card_type(series.schema, series.labels) for series in all_series if series.labels.get("gpu") == "0"}
    return any(_card_type(series.schema, series.labels) not in first for series in all_series)


def _card_type(schema: ExporterSchema, labels: dict[str, str]) -> tuple[object, ...]:
    return schema, *map(labels.get, CARD_TYPE_LABELS)
