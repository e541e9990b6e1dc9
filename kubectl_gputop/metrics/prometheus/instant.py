"""Puts the replies to instant queries together again as series."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec

from kubectl_gputop.http.transport import DECODE_ERRORS
from kubectl_gputop.metrics.exporters import ExporterSchema, identifying_labels
from kubectl_gputop.metrics.identity import CardIdentities, highest_by_card
from kubectl_gputop.metrics.prometheus.client import MALFORMED_SERIES, ValuesByLabels
from kubectl_gputop.metrics.prometheus.promql import TAG
from kubectl_gputop.metrics.prometheus.queries import CARD_TYPE_LABELS, InstantQuery, Yields
from kubectl_gputop.metrics.series import CardValues, Layout, PodLabelIndex, Series, card_value, to_samples
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.samples import DeviceSample

_decode_labels = msgspec.json.Decoder(dict[str, str]).decode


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
        self.warnings: set[str] = set()
        self._card_replies: list[tuple[InstantQuery, ValuesByLabels]] = []
        self._adopted: list[tuple[InstantResults, Collection[Series]]] = []
        self._series: dict[tuple[object, ...], Series] = {}
        self._series_by_text: dict[ExporterSchema, dict[bytes, Series]] = defaultdict(dict)
        self._reserved_memory: dict[tuple[object, ...], float] = {}
        self._lock = threading.Lock()

    def add(self, query: InstantQuery, reply: ValuesByLabels) -> None:
        if query.parts:
            by_tag: dict[str, ValuesByLabels] = defaultdict(dict)
            for text, labels in self._decoded(reply):
                tag = labels.pop(TAG, "")
                by_tag[tag][msgspec.json.encode(labels)] = reply[text]
            for part in query.parts:
                self.add(part, by_tag[part.tag])
            return
        with self._lock:
            self._add_part(query, reply)

    def _add_part(self, query: InstantQuery, reply: ValuesByLabels) -> None:
        schema, metric = query.schema, query.metric
        match query.yields:
            case Yields.LATEST_VALUE:
                for series, value in self._with_series(schema, reply):
                    series.values[metric] = value
            case Yields.RECENT_MEAN:
                for series, value in self._with_series(schema, reply):
                    series.recent[metric] = value
            case Yields.SCRAPE_TIME:
                self._add_scrape_times(schema, reply)
            case Yields.RESERVED_MEMORY:
                self._reserved_memory.update(
                    (_card_type(schema, labels), reply[text]) for text, labels in self._decoded(reply)
                )
            case Yields.CARD_VALUE:
                self._add_card_values(query, reply)

    def _add_scrape_times(self, schema: ExporterSchema, reply: ValuesByLabels) -> None:
        for text, labels in self._decoded(reply):
            series = self._series_of(schema, labels)
            series.labels, series.sampled_at = labels, reply[text]  # This reply alone has the details.

    def _add_card_values(self, query: InstantQuery, reply: ValuesByLabels) -> None:
        self._card_replies.append((query, reply))
        if query.unfiltered and None in _in_our_units(query, reply).values():
            self.spoiled_windows.add((query.schema, query.metric))

    def _decoded(self, texts: Iterable[bytes]) -> Iterator[tuple[bytes, dict[str, str]]]:
        for text in texts:
            try:
                yield text, _decode_labels(text)
            except DECODE_ERRORS:
                self.warnings.add(MALFORMED_SERIES)

    def _with_series(self, schema: ExporterSchema, reply: ValuesByLabels) -> list[tuple[Series, float]]:
        """Pair each value with its series. Only the labels that no earlier reply had are decoded."""
        known = self._series_by_text[schema]
        for text, labels in self._decoded([text for text in reply if text not in known]):
            known[text] = self._series_of(schema, labels)
        return [(known[text], value) for text, value in reply.items() if text in known]

    def _series_of(self, schema: ExporterSchema, labels: dict[str, str]) -> Series:
        key = schema, *map(labels.get, identifying_labels(schema))
        return self._series.get(key) or self._series.setdefault(key, Series(schema, labels))

    def card_values(self, identities: CardIdentities) -> CardValues:
        """Return the values by card. Which card a value belongs to is known only once all series are in."""
        values = self._by_card(identities)
        for earlier, all_series in self._adopted:
            cards = {identities.card_of(series.schema, series.labels) for series in all_series}
            for metric, by_card in earlier._by_card(identities).items():
                for card in by_card.keys() & cards:
                    values.setdefault(metric, {}).setdefault(card, by_card[card])
        return values

    def _by_card(self, identities: CardIdentities) -> CardValues:
        values: dict[Metric, list[tuple[str | None, float | None]]] = defaultdict(list)
        cards: dict[ExporterSchema, dict[bytes, str | None]] = defaultdict(dict)
        for query, reply in self._card_replies:
            if reply and not (query.unfiltered and (query.schema, query.metric) in self.spoiled_windows):
                known, converted = cards[query.schema], _in_our_units(query, reply)
                for text, labels in self._decoded([text for text in reply if text not in known]):
                    known[text] = identities.card_of(query.schema, labels)
                values[query.metric] += [(known.get(text), converted[raw]) for text, raw in reply.items()]
        return {metric: highest_by_card(pairs) for metric, pairs in values.items()}

    def adopt(self, earlier: "InstantResults", is_wanted: Callable[[Series], bool]) -> None:
        """Add some series of an earlier read, and the card values that this one lacks for them."""
        adopted = {key: series for key, series in earlier._series.items() if is_wanted(series)}
        for key in adopted.keys() & self._series.keys():  # A mean reaches further back than the lookback.
            adopted[key].recent |= self._series[key].recent
        self._series |= adopted
        self._series_by_text.clear()  # It has the series that were just replaced.
        self.warnings |= earlier.warnings
        self._reserved_memory = earlier._reserved_memory | self._reserved_memory
        self._adopted.append((earlier, adopted.values()))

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


def _in_our_units(query: InstantQuery, reply: ValuesByLabels) -> dict[float, float | None]:
    """Convert each distinct value of a reply about cards. Garbage becomes None."""
    return {raw: card_value(query.schema, query.metric, raw) for raw in set(reply.values())}


def _card_type(schema: ExporterSchema, labels: dict[str, str]) -> tuple[object, ...]:
    return schema, *map(labels.get, CARD_TYPE_LABELS)
