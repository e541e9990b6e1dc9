"""Puts the replies to instant queries together again as series."""

import threading
from collections.abc import Iterable

from kubectl_gputop.metrics.exporters import DETAIL_LABELS, ExporterSchema, clean
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import InstantSample
from kubectl_gputop.metrics.prometheus.queries import CARD_TYPE_LABELS, InstantQuery, Yields
from kubectl_gputop.metrics.series import CardValues, Series, card_of
from kubectl_gputop.model.devices import Metric


class InstantResults:
    """Collects the replies of one read. They may arrive in any order, on any thread."""

    def __init__(self) -> None:
        self.card_values: CardValues = {}
        self.present_schemas: set[ExporterSchema] = set()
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
                        self._add_card_value(schema, sample)

    def _series_of(self, schema: ExporterSchema, labels: dict[str, str]) -> Series:
        key = schema, frozenset(labels.items())
        return self._series.get(key) or self._series.setdefault(key, Series(schema, labels))

    def _add_scrape_time(self, schema: ExporterSchema, sample: InstantSample) -> None:
        """This query alone brings the descriptive labels, which are no part of a series' key."""
        details = {name: sample.labels.pop(name) for name in DETAIL_LABELS if name in sample.labels}
        series = self._series_of(schema, sample.labels)
        series.labels.update(details)
        series.sampled_at = sample.value

    def _add_card_value(self, schema: ExporterSchema, sample: InstantSample) -> None:
        metric = Metric(sample.labels.get(promql.TAG, Metric.XID))
        by_card, uuid = self.card_values.setdefault(metric, {}), card_of(schema, sample.labels)[1]
        if uuid and (value := clean(metric, sample.value, 1)) is not None:
            by_card[uuid] = value

    def series(self, schema: ExporterSchema | None = None) -> list[Series]:
        return [series for series in self._series.values() if schema is None or series.schema is schema]

    def has_card_type_beyond_first_gpu(self, schema: ExporterSchema) -> bool:
        """Whether some node has a type of card or slice that its GPU 0 does not stand for."""
        all_series = self.series(schema)
        first = {_card_type(schema, series.labels) for series in all_series if series.labels.get("gpu") == "0"}
        return any(_card_type(schema, series.labels) not in first for series in all_series)

    def completed_series(self) -> Iterable[Series]:
        """The series, each with the reserved memory of its type of card."""
        for series in self._series.values() if self._reserved_memory else ():
            if (reserved := self._reserved_memory.get(_card_type(series.schema, series.labels))) is not None:
                series.values.setdefault(Metric.MEMORY_RESERVED, reserved)
        return self._series.values()


def _card_type(schema: ExporterSchema, labels: dict[str, str]) -> tuple[object, ...]:
    return schema, *map(labels.get, CARD_TYPE_LABELS)
