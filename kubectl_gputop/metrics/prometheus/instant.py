"""Puts the replies to instant queries together again as series."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from kubectl_gputop.metrics.exporters import ExporterSchema, identifying_labels
from kubectl_gputop.metrics.identity import CardIdentities
from kubectl_gputop.metrics.prometheus.client import InstantSample
from kubectl_gputop.metrics.prometheus.promql import TAG
from kubectl_gputop.metrics.prometheus.queries import CARD_TYPE_LABELS, InstantQuery, Yields
from kubectl_gputop.metrics.series import CardValues, Series, card_value
from kubectl_gputop.model.devices import Metric


class InstantResults:
    """Collects the replies of one read. They may arrive in any order, on any thread."""

    def __init__(self) -> None:
        self.unmatched: list[Series] = []
        """The devices that have values by card, and no known series. Their labels have yet to be asked for."""
        self.spoiled_windows: set[tuple[ExporterSchema, Metric]] = set()
        """The card values that had garbage in their window, and have yet to be asked for with a filter."""
        self._by_card_labels: dict[tuple[ExporterSchema, tuple[str, ...]], dict[tuple[str | None, ...], Series]] = {}
        self._card_samples: list[tuple[InstantQuery, InstantSample]] = []
        self._earlier_card_samples: list[tuple[InstantQuery, InstantSample]] = []
        self._adopted: list[Series] = []
        self._series: dict[tuple[object, ...], Series] = {}
        self._reserved_memory: dict[tuple[object, ...], float] = {}
        self._lock = threading.Lock()

    def add(self, query: InstantQuery, samples: list[InstantSample]) -> None:
        if query.parts:
            by_tag = defaultdict(list)
            for sample in samples:
                by_tag[sample.labels.pop(TAG, None)].append(sample)
            for part in query.parts:
                self.add(part, by_tag[part.tag])
            return
        schema, metric = query.schema, query.metric
        with self._lock:
            match query.yields:
                case Yields.LATEST_VALUE:
                    for series, sample in self._with_series(query, samples):
                        series.values[metric] = sample.value
                case Yields.RECENT_MEAN:
                    for series, sample in self._with_series(query, samples):
                        series.recent[metric] = sample.value
                case Yields.SCRAPE_TIME:
                    for sample in samples:
                        series = self._series_of(schema, sample.labels)
                        series.labels, series.sampled_at = sample.labels, sample.value  # It alone has the details.
                case Yields.RESERVED_MEMORY:
                    for sample in samples:
                        self._reserved_memory[_card_type(schema, sample.labels)] = sample.value
                case Yields.CARD_VALUE if query.unfiltered and _has_garbage(query, samples):
                    self._discard_window(schema, metric)
                case Yields.CARD_VALUE if not (query.unfiltered and (schema, metric) in self.spoiled_windows):
                    self._card_samples += ((query, sample) for sample in samples)

    def _discard_window(self, schema: ExporterSchema, metric: Metric) -> None:
        self.spoiled_windows.add((schema, metric))
        self._card_samples = [
            (query, sample) for query, sample in self._card_samples if (query.schema, query.metric) != (schema, metric)
        ]

    def _with_series(self, query: InstantQuery, samples: list[InstantSample]) -> Iterator[tuple[Series, InstantSample]]:
        schema, names = query.schema, query.card_labels
        if not names or not samples:
            yield from ((self._series_of(schema, sample.labels), sample) for sample in samples)
            return
        if (by_card := self._by_card_labels.get((schema, names))) is None:
            by_card = {tuple(map(series.labels.get, names)): series for series in self.series(schema)}
            self._by_card_labels[schema, names] = by_card
        for sample in samples:
            if series := by_card.get(tuple(map(sample.labels.get, names))):
                yield series, sample
            elif query.yields is Yields.LATEST_VALUE:  # A mean without a series is that of a pod that has ended.
                self.unmatched.append(Series(schema, sample.labels))

    def _series_of(self, schema: ExporterSchema, labels: dict[str, str]) -> Series:
        key = schema, *map(labels.get, identifying_labels(schema))
        return self._series.get(key) or self._series.setdefault(key, Series(schema, labels))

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


def _has_garbage(query: InstantQuery, samples: Iterable[InstantSample]) -> bool:
    return any(card_value(query.schema, query.metric, raw) is None for raw in {sample.value for sample in samples})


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
