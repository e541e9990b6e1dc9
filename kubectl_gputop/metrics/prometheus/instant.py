"""Puts the replies to instant queries together again as series."""

import threading
from collections.abc import Callable, Collection, Iterable

from kubectl_gputop.metrics.exporters import DETAIL_LABELS, INDEX_LABELS, ExporterSchema
from kubectl_gputop.metrics.prometheus.client import InstantSample
from kubectl_gputop.metrics.prometheus.queries import CARD_TYPE_LABELS, InstantQuery, Yields
from kubectl_gputop.metrics.series import CardValues, Series, card_of, card_value, first_label
from kubectl_gputop.model.devices import Metric


class InstantResults:
    """Collects the replies of one read. They may arrive in any order, on any thread."""

    def __init__(self) -> None:
        self.card_values: CardValues = {}
        self._series: dict[tuple[ExporterSchema, frozenset[tuple[str, str]]], Series] = {}
        self._reserved_memory: dict[tuple[object, ...], float] = {}
        self._lock = threading.Lock()

    def add(self, query: InstantQuery, samples: list[InstantSample]) -> None:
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
                    for sample in samples:
                        self._add_card_value(schema, metric, sample)

    def _series_of(self, schema: ExporterSchema, labels: dict[str, str]) -> Series:
        key = schema, frozenset(labels.items())
        return self._series.get(key) or self._series.setdefault(key, Series(schema, labels))

    def _add_scrape_time(self, schema: ExporterSchema, sample: InstantSample) -> None:
        """This query alone brings the descriptive labels, which are no part of a series' key."""
        details = {name: sample.labels.pop(name) for name in DETAIL_LABELS if name in sample.labels}
        series = self._series_of(schema, sample.labels)
        series.labels.update(details)
        series.sampled_at = sample.value

    def _add_card_value(self, schema: ExporterSchema, metric: Metric, sample: InstantSample) -> None:
        by_card = self.card_values.setdefault(metric, {})
        card, uuid = card_of(schema, sample.labels)
        identified = uuid or first_label(sample.labels, INDEX_LABELS)
        if identified and (value := card_value(schema, metric, sample.value)) is not None:
            by_card[card] = max(value, by_card.get(card, 0))  # Two exporters may report the same card.

    def adopt(self, earlier: "InstantResults", is_wanted: Callable[[Series], bool]) -> None:
        """Adds some series of an earlier read, and the card values that this one lacks for them."""
        adopted = {key: series for key, series in earlier._series.items() if is_wanted(series)}
        for key in adopted.keys() & self._series.keys():  # A mean reaches further back than the lookback.
            adopted[key].recent |= self._series[key].recent
        self._series |= adopted
        self._reserved_memory = earlier._reserved_memory | self._reserved_memory
        cards = {card_of(series.schema, series.labels)[0] for series in adopted.values()}
        for metric, by_card in earlier.card_values.items():
            for card in cards & by_card.keys():
                self.card_values.setdefault(metric, {}).setdefault(card, by_card[card])

    def series(self, schema: ExporterSchema | None = None) -> list[Series]:
        return [series for series in self._series.values() if schema is None or series.schema is schema]

    def completed_series(self) -> Iterable[Series]:
        """The series, each with the reserved memory of its type of card."""
        for series in self._series.values() if self._reserved_memory else ():
            if (reserved := self._reserved_memory.get(_card_type(series.schema, series.labels))) is not None:
                series.values.setdefault(Metric.MEMORY_RESERVED, reserved)
        return self._series.values()


def has_card_type_beyond_first_gpu(all_series: Collection[Series]) -> bool:
    """Whether some node has a type of card or slice that its GPU 0 does not stand for."""
    first = {_card_type(series.schema, series.labels) for series in all_series if series.labels.get("gpu") == "0"}
    return any(_card_type(series.schema, series.labels) not in first for series in all_series)


def _card_type(schema: ExporterSchema, labels: dict[str, str]) -> tuple[object, ...]:
    return schema, *map(labels.get, CARD_TYPE_LABELS)
