"""The replies to one round of queries, put together again as series."""

from collections.abc import Iterable

from msgspec import Struct

from kubectl_gputop.metrics.exporters import DETAIL_LABELS, EXPORTERS, clean
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import InstantSample
from kubectl_gputop.metrics.series import Series, card_of
from kubectl_gputop.model.devices import Metric as Q

KIND_LABELS = ("job", "instance", "Hostname", "hostname", "modelName", "GPU_I_PROFILE")


class InstantQuery(Struct, frozen=True):
    dialect: int
    purpose: str
    """`clock`, `value`, `recent`, `reserve`, `health` or `presence`."""
    text: str
    quantity: Q = Q.DUTY


class InstantResults:
    def __init__(self) -> None:
        self.series: dict[tuple[int, frozenset[tuple[str, str]]], Series] = {}
        self.health: dict[Q, dict[str, float]] = {}
        self.dialects: set[int] = set()
        self._reserves: dict[tuple[object, ...], float] = {}

    def add(self, query: InstantQuery, results: list[InstantSample]) -> None:
        if query.purpose == "presence":
            self.dialects |= promql.tags(result.labels for result in results)
        elif query.purpose == "health":
            for result in results:
                labels = result.labels
                quantity = Q(labels.get(promql.TAG, Q.XID))
                values, uuid = self.health.setdefault(quantity, {}), card_of(EXPORTERS[query.dialect], labels)[1]
                if uuid and (value := clean(quantity, result.value, 1)) is not None:
                    values[uuid] = value
        elif query.purpose == "reserve":
            for result in results:
                labels = result.labels
                self._reserves[query.dialect, *map(labels.get, KIND_LABELS)] = result.value
        elif query.purpose == "clock":
            for result in results:
                labels = result.labels
                details = {name: labels.pop(name) for name in DETAIL_LABELS if name in labels}
                series = self._series(query.dialect, labels)
                series.labels.update(details)
                series.sampled_at = result.value
        else:
            self._add_values(query, results)

    def has_kind_beyond_first_gpu(self, dialect: int) -> bool:
        """Whether some node has a kind of card or slice that its GPU 0 does not stand for."""
        kinds: dict[tuple[str | None, ...], bool] = {}
        for series in self.series.values():
            if series.dialect == dialect:
                kind = tuple(map(series.labels.get, KIND_LABELS))
                kinds[kind] = kinds.get(kind) or series.labels.get("gpu") == "0"
        return not all(kinds.values())

    def finished(self) -> Iterable[Series]:
        for series in self.series.values() if self._reserves else ():
            if (reserve := self._reserves.get((series.dialect, *map(series.labels.get, KIND_LABELS)))) is not None:
                series.values.setdefault(Q.MEMORY_RESERVED, reserve)
        return self.series.values()

    def _series(self, dialect: int, labels: dict[str, str]) -> Series:
        key = dialect, frozenset(labels.items())
        return self.series.get(key) or self.series.setdefault(key, Series(dialect, labels))

    def _add_values(self, query: InstantQuery, results: list[InstantSample]) -> None:
        for result in results:
            series = self._series(query.dialect, result.labels)
            (series.recent if query.purpose == "recent" else series.values)[query.quantity] = result.value
