"""The latest samples from a Prometheus.

Only the dialects seen before are queried, beside one cheap query that notices any other.
"""

import threading
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from kubectl_gputop.metrics.exporters import DETAIL_LABELS, EXPORTERS, raw_limit
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.instant import KIND_LABELS, InstantQuery, InstantResults
from kubectl_gputop.metrics.prometheus.ranges import RangeQueries
from kubectl_gputop.metrics.series import HEALTH, as_metrics, first, to_readings
from kubectl_gputop.metrics.source import MetricsRequest
from kubectl_gputop.model.devices import (
    HOT_CELSIUS,
    NOT_HUNG_WATTS,
    NOT_HUNG_WATTS_OF_OLDER_MODELS,
    OLDER_MODELS,
    HistoryQuery,
    Metrics,
    TimeSeries,
)
from kubectl_gputop.model.devices import Metric as Q
from kubectl_gputop.model.errors import ReportWarning
from kubectl_gputop.threads import gather

_ALWAYS = (Q.DUTY, Q.MEMORY_USED, Q.MEMORY_FREE, Q.MEMORY_TOTAL)
_MAX_NAMED_CARDS = 20


class PrometheusSource:
    # Exporters are scraped every 15 s at best.
    refresh_seconds = 15.0

    def __init__(
        self, client: PrometheusClient, matchers: tuple[str, ...] = (), dialects: Iterable[int] = (0,)
    ) -> None:
        self._client = client
        self._matchers = matchers
        self._ranges = RangeQueries(client, matchers)
        self.dialects = set(dialects)

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return self._ranges.fetch(query, self.dialects)

    def read(self, scope: MetricsRequest) -> Metrics:
        at = self._client.now()
        found = self._gather(scope, at)
        if not at <= self._client.now() < at + self._client.timeout:
            found = self._gather(scope, self._client.now())  # The replies showed that our clock is off.
        readings, styles = to_readings(found.finished())
        if self._matchers and len({reading.cluster for reading in readings}) == 1:
            readings = [replace(reading, cluster=None) for reading in readings]  # The user has vouched for it.
        self._ranges.learn(styles, any(Q.ENGINE in series.values for series in found.series.values()))
        warnings = [
            ReportWarning("metrics-partial", f"Prometheus gave a partial answer: {warning}")
            for warning in self._client.take_warnings()[:3]
        ]
        if not readings and not found.dialects:
            narrowed = f" that match {','.join(self._matchers)}" if self._matchers else ""
            message = f"{self._client.name} answers, but has no GPU series{narrowed}. Does it scrape dcgm-exporter?"
            warnings.append(ReportWarning("no-gpu-series", message))
        metrics = as_metrics("prometheus", self._client.name, readings, styles, found.health)
        return replace(metrics, history_seconds=float("inf"), warnings=tuple(warnings))

    def _gather(self, scope: MetricsRequest, at: float) -> InstantResults:
        found = InstantResults()
        lock = threading.Lock()

        def run(queries: Sequence[InstantQuery]) -> None:
            def fetch(query: InstantQuery) -> None:
                results = self._client.instant(query.text, at)
                with lock:
                    found.add(query, results)

            gather(fetch, queries)

        others = [position for position in range(len(EXPORTERS)) if position not in self.dialects]
        run([*self._presence(others), *self._first_round(self.dialects, scope)])
        run(self._first_round(found.dialects, scope))
        self.dialects |= found.dialects
        run(self._second_round(found, scope))
        if not found.series:
            run(self._last_resort(scope))
        if not scope.namespace and found.series:
            self.dialects = {series.dialect for series in found.series.values()}
        return found

    def _presence(self, positions: Iterable[int]) -> list[InstantQuery]:
        each = (promql.presence([position], self._matchers) for position in positions)
        return [
            InstantQuery(0, "presence", " or ".join(batch)) for batch in promql.batches(each, promql.MAX_QUERY_LENGTH)
        ]

    def _first_round(self, dialects: Iterable[int], scope: MetricsRequest) -> list[InstantQuery]:
        queries = []
        for position in dialects:
            dialect = EXPORTERS[position]
            places = promql.in_namespace(dialect, scope.namespace) if scope.namespace else [""]
            if places:
                queries += self._samples(position, places, _quantities(scope), [Q.DUTY], scope.means)
                queries += self._reserve(position, [place or 'gpu="0"' for place in places])
                queries += self._low_power(position, places) if scope.health and not scope.power else ()
                # A slice may export nothing but its engine activity.
                slices = [",".join(filter(None, (place, 'GPU_I_ID!=""'))) for place in places]
                queries += self._samples(position, slices, [Q.ENGINE], [], False)
                queries += self._health(position, places, scope.presence) if scope.health else ()
        return queries

    def _second_round(self, found: InstantResults, scope: MetricsRequest) -> list[InstantQuery]:
        """Slices, devices without a utilisation metric, and the rest of what a namespace shares."""
        queries = []
        for position in self.dialects:
            if not scope.namespace and found.has_kind_beyond_first_gpu(position):
                queries += self._reserve(position, [""])
            unusual = {
                first(series.labels, EXPORTERS[position].uuid_labels) or ""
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
                (name for name in EXPORTERS[position].uuid_labels for s in found.series.values() if name in s.labels),
                "",
            )
            quantities = (Q.ENGINE, *((*_quantities(scope), Q.MEMORY_RESERVED) if scope.namespace else ()))
            clocks = [Q.DUTY, Q.ENGINE, Q.MEMORY_USED, Q.POWER]
            place = promql.one_of(label, unusual) if few else ""
            queries += self._samples(position, [place], quantities, clocks, scope.means)
        return queries

    def _last_resort(self, scope: MetricsRequest) -> list[InstantQuery]:
        """Nothing was found. Look wider, for engine activity alone and for what tells the user why."""
        if scope.namespace and not any(pod.phase == "Running" for pod in scope.pods()):
            return self._presence(self.dialects)
        wanted = [Q.DUTY, Q.ENGINE]
        return [query for position in self.dialects for query in self._samples(position, [""], wanted, wanted, False)]

    def _selectors(self, position: int, quantity: Q, places: Sequence[str]) -> list[str]:
        dialect = EXPORTERS[position]
        if quantity not in dialect.metrics:
            return []
        return [
            promql.selector(dialect.metrics[quantity], place, dialect.required, *self._matchers) for place in places
        ]

    def _samples(
        self, position: int, places: Sequence[str], quantities: Iterable[Q], clocks: Iterable[Q], recent: bool
    ) -> list[InstantQuery]:
        labels = promql.grouping(EXPORTERS[position])

        def query(purpose: str, quantity: Q, terms: Iterable[str], extra: Sequence[str] = ()) -> InstantQuery:
            return InstantQuery(
                position, purpose, f"max by({','.join([*labels, *extra])})({' or '.join(terms)})", quantity
            )

        # An instant result carries the time of the query; only timestamp() gives that of the scrape.
        timed = [f"timestamp({one})" for clock in clocks for one in self._selectors(position, clock, places)]
        queries = [query("clock", Q.DUTY, timed, DETAIL_LABELS)] if timed else []
        for quantity in quantities:
            if selectors := self._selectors(position, quantity, places):
                queries.append(query("value", quantity, selectors))
                if recent and quantity in (Q.DUTY, Q.ENGINE):
                    queries.append(query("recent", quantity, (f"avg_over_time({one}[10m])" for one in selectors)))
        return queries

    def _reserve(self, position: int, places: Sequence[str]) -> list[InstantQuery]:
        """What the driver keeps for itself depends only on it and the kind of card, so one value serves many."""
        selectors = " or ".join(self._selectors(position, Q.MEMORY_RESERVED, places))
        return [InstantQuery(position, "reserve", f"min by({','.join(KIND_LABELS)})({selectors})")] if selectors else []

    def _low_power(self, position: int, places: Sequence[str]) -> list[InstantQuery]:
        older = promql.quote(f".*({OLDER_MODELS}).*")
        terms = [
            f"{one}<{watts}"
            for matcher, watts in (
                (f"modelName=~{older}", NOT_HUNG_WATTS_OF_OLDER_MODELS),
                (f"modelName!~{older}", NOT_HUNG_WATTS),
            )
            for one in self._selectors(
                position, Q.POWER, [",".join(filter(None, (place, matcher))) for place in places]
            )
        ]
        text = f"max by({','.join(promql.grouping(EXPORTERS[position]))})({' or '.join(terms)})"
        return [InstantQuery(position, "value", text, Q.POWER)] if terms else []

    def _health(self, position: int, places: Sequence[str], presence: bool) -> list[InstantQuery]:
        dialect = EXPORTERS[position]
        terms = []
        for quantity in HEALTH:
            selectors = self._selectors(position, quantity, places)
            if selectors and presence:  # In a whole cluster, each node's first GPU is enough to tell.
                sample = self._selectors(position, quantity, [place or 'gpu=~"0|"' for place in places])
                terms.append(promql.tagged(f"count({' or '.join(sample)})", quantity))
            if quantity is Q.XID:  # An application's XID often follows the hardware's, and replaces it.
                selectors = [f"max_over_time({one}[1h])" for one in selectors]
            bounds = f">={HOT_CELSIUS if quantity is Q.TEMPERATURE else 1}<={raw_limit(dialect, quantity):.0f}"
            if selectors:
                worst = f"max by({','.join(dialect.uuid_labels)})(({' or '.join(selectors)}){bounds})"
                terms.append(promql.tagged(worst, quantity))
        return [InstantQuery(position, "health", " or ".join(terms))] if terms else []


def _quantities(scope: MetricsRequest) -> tuple[Q, ...]:
    return _ALWAYS + (Q.POWER,) * scope.power + (Q.TEMPERATURE, Q.FAN) * scope.temperatures
