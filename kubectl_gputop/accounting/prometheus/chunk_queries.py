"""Asks a Prometheus for the summaries and the samples of one chunk's windows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache

from msgspec import Struct

from kubectl_gputop.accounting.chunks import Grid
from kubectl_gputop.accounting.windows import LabelSet, PodLabel, SampleCounts, SeriesByWindow, WindowValues
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.ledger import Interval, LedgerQuery
from kubectl_gputop.threads import gather

PARALLEL_QUERIES = 4
# VictoriaMetrics overwrites the newest points of a range query with older ones.
_OVERWRITTEN_SECONDS = 90


class SeriesSelector(Struct, frozen=True):
    """The series of one metric that match. As text, it is PromQL."""

    metric: str
    matchers: tuple[str, ...]

    def __str__(self) -> str:
        return promql.selector(self.metric, *self.matchers)

    def narrowed(self, labels: Iterable[tuple[str, str]]) -> list["SeriesSelector"]:
        """Return selectors that each fit into a query, and together cover the series with any of these labels."""
        values = defaultdict(set)
        for name, value in labels:
            values[name].add(value)
        batches = (batch for name in values for batch in promql.one_of_batches(name, values[name], self.matchers))
        return [SeriesSelector(self.metric, (*self.matchers, batch)) for batch in batches]


def pod_scopes(query: LedgerQuery, pod_labels: Iterable[tuple[str, str]]) -> list[str]:
    """Return alternative matchers that cover the query's pods, whichever labels name them."""
    labels = [(renamed + namespace, renamed + pod) for namespace, pod in pod_labels for renamed in ("", "exported_")]
    by_prefix = [promql.one_of(label, query.pod_prefixes, "(", ").*") for _, label in labels]
    if query.pod_prefixes and promql.fit_one_query(by_prefix[-1:], ()):
        return by_prefix
    return [f"{label}={promql.quote(query.namespace)}" for label, _ in labels] if query.namespace else [""]


@lru_cache(maxsize=2**14)
def _shared(label: tuple[str, str]) -> tuple[str, str]:
    """Return one copy of a label, since the series have most of theirs in common."""
    return label


def _key_of(labels: dict[str, str]) -> LabelSet:
    labels.pop("__name__", None)
    return frozenset(map(_shared, labels.items()))


class Chunk:
    """Queries the windows of one chunk of the period."""

    def __init__(self, client: PrometheusClient, grid: Grid, windows: range) -> None:
        self.client, self.grid, self.windows = client, grid, windows
        self.end = min(windows[-1], grid.end)
        self.seconds = max(1, round(self.end - windows[0] + windows.step))

    def by_window(self, expression: Callable[[str], str], margin: int = 0) -> WindowValues:
        """Evaluate an expression, which is given a duration, for each window and for `margin` more on each side."""
        width, period_end = self.windows.step, self.grid.end
        last = min(self.windows[-1] + margin * width, self.grid.windows[-1])
        windows = range(self.windows[0] - margin * width, last + 1, width)
        older = [window for window in windows if window <= period_end - _OVERWRITTEN_SECONDS]
        values: WindowValues = defaultdict(dict)
        if older:
            # Prometheus 2 includes both ends of a range, so a whole window would count a sample twice.
            for series in self.client.range(expression(f"{width * 1000 - 1}ms"), older[0], older[-1], width):
                values[_key_of(series.labels)].update(series.points)
        for window in windows[len(older) :]:
            end = min(window, period_end)
            duration = f"{max(1, round((end - window + width) * 1000) - 1)}ms"
            for sample in self.client.instant(expression(duration), end):
                values[_key_of(sample.labels)][window] = sample.value
        return dict(values)

    def over_time(self, function: str, selector: SeriesSelector, condition: str = "", margin: int = 0) -> WindowValues:
        return self.by_window(lambda duration: f"{function}({selector}[{duration}]){condition}", margin)

    def counts(self, selector: SeriesSelector) -> SampleCounts:
        return SampleCounts(self.over_time("count_over_time", selector, margin=1), self.windows)

    def maxima(self, selector: SeriesSelector) -> dict[LabelSet, float]:
        reply = self.client.instant(f"max_over_time({selector}[{self.seconds}s])", self.end)
        return {_key_of(sample.labels): sample.value for sample in reply}

    def has_series(self, selector: SeriesSelector) -> bool:
        return bool(self.client.instant(f"count(count_over_time({selector}[{self.seconds}s]))", self.end))

    def label_sets(self, selectors: Iterable[SeriesSelector]) -> list[dict[str, str]]:
        """Return the labels of the series that have a sample in the chunk."""
        queries = [f"count_over_time({selector}[{self.seconds}s])" for selector in selectors]
        replies = gather(lambda query: self.client.instant(query, self.end), queries, PARALLEL_QUERIES)
        return [sample.labels for reply in replies for sample in reply]

    def samples(
        self, selector: SeriesSelector, wanted: SeriesByWindow, pods: Mapping[LabelSet, PodLabel]
    ) -> Iterator[tuple[LabelSet, float, list[Point]]]:
        """Yield the samples of some series in some windows, as they were scraped."""
        width = self.windows.step
        requests = [
            (window, part) for window in wanted for part in selector.narrowed(pods[key] for key in wanted[window])
        ]

        def fetch(request: tuple[float, SeriesSelector]) -> list[tuple[LabelSet, float, list[Point]]]:
            window, part = request
            return [
                (key, window, points)
                for series in self.client.raw_samples(str(part), width, window)
                if (key := _key_of(series.labels)) in wanted[window]
                and (points := [point for point in series.points if window - width < point[0] <= window])
            ]

        for first in range(0, len(requests), 2 * PARALLEL_QUERIES):  # A few at a time, to bound the memory.
            for reply in gather(fetch, requests[first : first + 2 * PARALLEL_QUERIES], PARALLEL_QUERIES):
                yield from reply

    def presence(
        self, selector: SeriesSelector, counts: SampleCounts, pods: Mapping[LabelSet, PodLabel]
    ) -> dict[LabelSet, list[Interval]]:
        """Return when each series of `pods` had samples, whatever their values."""
        intervals, irregular = counts.split(pods)
        for key, window, points in self.samples(selector, irregular, pods):
            intervals[key] += counts.covered(key, window, points)
        return intervals
