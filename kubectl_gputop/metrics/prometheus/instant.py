"""Puts the replies to instant queries together again as series."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kubectl_gputop.metrics.exporters import ExporterSchema, identifying_labels
from kubectl_gputop.metrics.identity import CardIdentities
from kubectl_gputop.metrics.prometheus.client import InstantSample
from kubectl_gputop.metrics.prometheus.promql import TAG
from kubectl_gputop.metrics.prometheus.queries import CARD_TYPE_LABELS, InstantQuery, Yields
from kubectl_gputop.metrics.series import CardValues, Layout, PodLabelIndex, Series, card_value, to_samples
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.samples import DeviceSample


class KnownSeries(NamedTuple):
    """What a read has shown: which card is which, and which labels and metrics are worth querying for history."""

    layout: Layout
    pod_labels: PodLabelIndex
    has_engine_activity: bool


class InstantResults:
    """Collects the replies of one read. They may arrive in any order, on any thread."""

    def __init__(self) -> None:
        self.spoiled_windows: set[tuple[ExporterSchema, Metric]] = set()
        """The card values that had garbage in their window, and have yet to be asked for with a filter."""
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
        with self._lock:
            match query.yields:
                case Yields.CARD_VALUE:
                    self._add_card_values(query, samples)
                case Yields.RESERVED_MEMORY:
                    self._reserved_memory |= {_card_type(query.schema, s.labels): s.value for s in samples}
                case _:
                    self._add_to_series(query, samples)

    def _add_to_series(self, query: InstantQuery, samples: list[InstantSample]) -> None:
        for sample in samples:
            series = self._series_of(query.schema, sample.labels)
            if query.yields is Yields.LATEST_VALUE:
                series.values[query.metric] = sample.value
            elif query.yields is Yields.RECENT_MEAN:
                series.recent[query.metric] = sample.value
            else:
                series.labels, series.sampled_at = sample.labels, sample.value  # This reply alone has the details.

    def _add_card_values(self, query: InstantQuery, samples: list[InstantSample]) -> None:
        """Keep the values, unless this or another reply shows garbage in their unfiltered window."""
        window = query.schema, query.metric
        if query.unfiltered and _has_garbage(query, samples):
            self.spoiled_windows.add(window)
            self._card_samples = [pair for pair in self._card_samples if (pair[0].schema, pair[0].metric) != window]
        elif not (query.unfiltered and window in self.spoiled_windows):
            self._card_samples += ((query, sample) for sample in samples)

    def _series_of(self, schema: ExporterSchema, labels: dict[str, str]) -> Series:
        key = schema, *map(labels.get, identifying_labels(schema))
        return self._series.get(key) or self._series.setdefault(key, Series(schema, labels))

    def card_values(self, identities: CardIdentities) -> CardValues:
        """Return the values by card. Which card a value belongs to is known only once all series are in."""
        values = _by_card(self._card_samples, identities)
        adopted_cards = {identities.card_of(series.schema, series.labels) for series in self._adopted}
        for metric, by_card in _by_card(self._earlier_card_samples, identities).items():
            for card in by_card.keys() & adopted_cards:
                values.setdefault(metric, {}).setdefault(card, by_card[card])
        return values

    def adopt(self, earlier: "InstantResults", is_wanted: Callable[[Series], bool]) -> None:
        """Add some series of an earlier read, and the card values that this one lacks for them."""
        adopted = {key: series for key, series in earlier._series.items() if is_wanted(series)}
        for key in adopted.keys() & self._series.keys():  # A mean reaches further back than the lookback.
            adopted[key].recent |= self._series[key].recent
        self._series |= adopted
        self._reserved_memory = earlier._reserved_memory | self._reserved_memory
        self._adopted += adopted.values()
        self._earlier_card_samples += earlier._card_samples

    def series(self, schema: ExporterSchema | None = None) -> list[Series]:
        return [series for series in self._series.values() if schema is None or series.schema is schema]

    def join(self) -> tuple[list[DeviceSample], KnownSeries]:
        """Turn the series into samples, each with the reserved memory of its type of card."""
        all_series = self.series()
        for series in all_series:
            if (reserved := self._reserved_memory.get(_card_type(series.schema, series.labels))) is not None:
                series.values.setdefault(Metric.MEMORY_RESERVED, reserved)
        layout = Layout(all_series)
        samples, pod_labels = to_samples(all_series, layout)
        return samples, KnownSeries(layout, pod_labels, any(Metric.ENGINE in series.values for series in all_series))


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


def _card_type(schema: ExporterSchema, labels: dict[str, str]) -> tuple[object, ...]:
    return schema, *map(labels.get, CARD_TYPE_LABELS)
