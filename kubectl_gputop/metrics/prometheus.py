"""The latest samples from a Prometheus.

Only the dialects seen before are queried, beside one cheap query that notices any other.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.metrics import promql
from kubectl_gputop.metrics.client import Client, Result
from kubectl_gputop.metrics.dialects import DETAIL_LABELS, DIALECTS, clean, raw_limit
from kubectl_gputop.metrics.ranges import Ranges
from kubectl_gputop.metrics.series import HEALTH, Series, card_of, first, to_readings
from kubectl_gputop.metrics.source import Scope
from kubectl_gputop.model.devices import HOT_CELSIUS, HistoryQuery, Metrics, Trace
from kubectl_gputop.model.devices import Quantity as Q
from kubectl_gputop.model.errors import Notice
from kubectl_gputop.threads import gather

_ALWAYS = (Q.DUTY, Q.MEMORY_USED, Q.MEMORY_FREE, Q.MEMORY_RESERVED, Q.MEMORY_TOTAL, Q.POWER)
_MAX_NAMED_CARDS = 20


class _Query(Struct, frozen=True):
    dialect: int
    purpose: str
    """`clock`, `value`, `recent`, `health` or `presence`."""
    text: str
    quantity: Q = Q.DUTY


class _Gathered:
    def __init__(self, client: Client) -> None:
        self.series: dict[tuple[int, frozenset[tuple[str, str]]], Series] = {}
        self.health: dict[Q, dict[str, float]] = {}
        self.dialects: set[int] = set()
        self._labelled = client.labelled
        self._by_spelling: dict[int, dict[bytes, Series]] = defaultdict(dict)

    def add(self, query: _Query, results: list[Result]) -> None:
        if query.purpose == "presence":
            self.dialects |= promql.tags(labels for labels, _ in self._labelled(results))
        elif query.purpose == "health":
            for labels, result in self._labelled(results):
                quantity = Q(labels.get(promql.TAG, Q.XID))
                values, uuid = self.health.setdefault(quantity, {}), card_of(DIALECTS[query.dialect], labels)[1]
                if uuid and (value := clean(quantity, result.value[1], 1)) is not None:
                    values[uuid] = value
        elif query.purpose == "clock":
            for labels, result in self._labelled(results):
                details = {name: labels.pop(name) for name in DETAIL_LABELS if name in labels}
                series = self._series(query.dialect, labels)
                series.labels.update(details)
                series.sampled_at = result.value[1]
        else:
            self._add_values(query, results)

    def _series(self, dialect: int, labels: dict[str, str]) -> Series:
        key = dialect, frozenset(labels.items())
        return self.series.get(key) or self.series.setdefault(key, Series(dialect, labels))

    def _add_values(self, query: _Query, results: list[Result]) -> None:
        known, quantity, recent = self._by_spelling[query.dialect], query.quantity, query.purpose == "recent"
        for labels, result in self._labelled([one for one in results if bytes(one.spelled) not in known]):
            known[bytes(result.spelled)] = self._series(query.dialect, labels)
        for result in results:
            if series := known.get(bytes(result.spelled)):
                (series.recent if recent else series.values)[quantity] = result.value[1]


class Prometheus:
    # Exporters are scraped every 15 s at best.
    refresh_seconds = 15.0

    def __init__(self, client: Client, matchers: tuple[str, ...] = (), dialects: Iterable[int] = (0,)) -> None:
        self._client = client
        self._matchers = matchers
        self._ranges = Ranges(client, matchers)
        self.dialects = set(dialects)

    def history(self, query: HistoryQuery) -> list[Trace]:
        return self._ranges.fetch(query, self.dialects)

    def read(self, scope: Scope) -> Metrics:
        at = self._client.now()
        found = self._gather(scope, at)
        if not at <= self._client.now() < at + self._client.timeout:
            found = self._gather(scope, self._client.now())  # The replies showed that our clock is off.
        readings, styles = to_readings(found.series.values())
        if self._matchers and len({reading.cluster for reading in readings}) == 1:
            readings = [replace(reading, cluster=None) for reading in readings]  # The user has vouched for it.
        self._ranges.learn(readings, styles, any(Q.ENGINE in series.values for series in found.series.values()))
        notices = [
            Notice("metrics-partial", f"Prometheus gave a partial answer: {warning}")
            for warning in self._client.take_warnings()[:3]
        ]
        if not readings and not found.dialects:
            narrowed = f" that match {','.join(self._matchers)}" if self._matchers else ""
            message = f"{self._client.name} answers, but has no GPU series{narrowed}. Does it scrape dcgm-exporter?"
            notices.append(Notice("no-gpu-series", message))
        return Metrics(
            "prometheus",
            self._client.name,
            tuple(readings),
            found.health,
            tuple(sorted({DIALECTS[position].name for position, _ in styles})),
            tuple(sorted({label for _, label in styles if label})),
            history_seconds=float("inf"),
            covers_free_gpus=all(DIALECTS[position].covers_free_gpus for position, _ in styles),
            notices=tuple(notices),
        )

    def _gather(self, scope: Scope, at: float) -> _Gathered:
        found = _Gathered(self._client)

        def run(queries: Sequence[_Query]) -> None:
            def fetch(query: _Query) -> None:
                results = self._client.instant(query.text, at)
                with self._client.lock:
                    found.add(query, results)

            gather(fetch, queries)

        others = [position for position in range(len(DIALECTS)) if position not in self.dialects]
        run([*self._presence(others), *self._first_round(self.dialects, scope)])
        run(self._first_round(found.dialects, scope))
        self.dialects |= found.dialects
        run(self._second_round(found, scope))
        if not found.series:
            run(self._last_resort(scope))
        if not scope.namespace and found.series:
            self.dialects = {series.dialect for series in found.series.values()}
        return found

    def _presence(self, positions: Iterable[int]) -> list[_Query]:
        each = (promql.presence([position], self._matchers) for position in positions)
        return [_Query(0, "presence", " or ".join(batch)) for batch in promql.batches(each, promql.MAX_QUERY_LENGTH)]

    def _first_round(self, dialects: Iterable[int], scope: Scope) -> list[_Query]:
        queries = []
        for position in dialects:
            dialect = DIALECTS[position]
            places = promql.in_namespace(dialect, scope.namespace) if scope.namespace else [""]
            if places:
                queries += self._samples(position, places, _quantities(scope), [Q.DUTY], scope.health)
                # A slice may export nothing but its engine activity.
                slices = [",".join(filter(None, (place, 'GPU_I_ID!=""'))) for place in places]
                queries += self._samples(position, slices, [Q.ENGINE], [], False)
                queries += self._health(position, places, scope.presence) if scope.health else ()
        return queries

    def _second_round(self, found: _Gathered, scope: Scope) -> list[_Query]:
        """Slices, devices without a utilisation metric, and the rest of what a namespace shares."""
        queries = []
        for position in self.dialects:
            unusual = {
                first(series.labels, DIALECTS[position].uuid_labels) or ""
                for series in found.series.values()
                if series.dialect == position
                and (
                    series.sampled_at is None
                    or series.sliced
                    or (scope.namespace and ("vgpu" in series.labels or "pod_uid" in series.labels))
                )
            }
            if not unusual:
                continue
            few = len(unusual) <= _MAX_NAMED_CARDS and "" not in unusual
            label = next(
                (name for name in DIALECTS[position].uuid_labels for s in found.series.values() if name in s.labels),
                "",
            )
            quantities = (Q.ENGINE, *(_quantities(scope) if scope.namespace else ()))
            clocks = [Q.DUTY, Q.ENGINE, Q.MEMORY_USED, Q.POWER]
            place = promql.one_of(label, unusual) if few else ""
            queries += self._samples(position, [place], quantities, clocks, scope.health)
        return queries

    def _last_resort(self, scope: Scope) -> list[_Query]:
        """Nothing was found. Look wider, for engine activity alone and for what tells the user why."""
        if scope.namespace and not any(pod.phase == "Running" for pod in scope.pods()):
            return self._presence(self.dialects)
        wanted = [Q.DUTY, Q.ENGINE]
        return [query for position in self.dialects for query in self._samples(position, [""], wanted, wanted, False)]

    def _selectors(self, position: int, quantity: Q, places: Sequence[str]) -> list[str]:
        dialect = DIALECTS[position]
        if quantity not in dialect.metrics:
            return []
        return [
            promql.selector(dialect.metrics[quantity], place, dialect.required, *self._matchers) for place in places
        ]

    def _samples(
        self, position: int, places: Sequence[str], quantities: Iterable[Q], clocks: Iterable[Q], recent: bool
    ) -> list[_Query]:
        labels = promql.grouping(DIALECTS[position])

        def query(purpose: str, quantity: Q, terms: Iterable[str], extra: Sequence[str] = ()) -> _Query:
            return _Query(position, purpose, f"max by({','.join([*labels, *extra])})({' or '.join(terms)})", quantity)

        # An instant result carries the time of the query; only timestamp() gives that of the scrape.
        timed = [f"timestamp({one})" for clock in clocks for one in self._selectors(position, clock, places)]
        queries = [query("clock", Q.DUTY, timed, DETAIL_LABELS)] if timed else []
        for quantity in quantities:
            if selectors := self._selectors(position, quantity, places):
                queries.append(query("value", quantity, selectors))
                if recent and quantity in (Q.DUTY, Q.ENGINE):
                    queries.append(query("recent", quantity, (f"avg_over_time({one}[10m])" for one in selectors)))
        return queries

    def _health(self, position: int, places: Sequence[str], presence: bool) -> list[_Query]:
        dialect = DIALECTS[position]
        terms = []
        for quantity in HEALTH:
            selectors = self._selectors(position, quantity, places)
            if selectors and presence:
                terms.append(promql.tagged(f"count({' or '.join(selectors)})", quantity))
            if quantity is Q.XID:  # An application's XID often follows the hardware's, and replaces it.
                selectors = [f"max_over_time({one}[1h])" for one in selectors]
            bounds = f">={HOT_CELSIUS if quantity is Q.TEMPERATURE else 1}<={raw_limit(dialect, quantity):.0f}"
            if selectors:
                worst = f"max by({','.join(dialect.uuid_labels)})(({' or '.join(selectors)}){bounds})"
                terms.append(promql.tagged(worst, quantity))
        return [_Query(position, "health", " or ".join(terms))] if terms else []


def _quantities(scope: Scope) -> tuple[Q, ...]:
    return (*_ALWAYS, Q.TEMPERATURE, Q.FAN) if scope.temperatures else _ALWAYS
