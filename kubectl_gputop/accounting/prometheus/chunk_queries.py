"""Asks a Prometheus for the summaries and the samples of one chunk's windows."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache

from msgspec import Struct

from kubectl_gputop.accounting.chunks import Grid
from kubectl_gputop.accounting.windows import (
    USUAL_SCRAPE_SECONDS,
    LabelSet,
    PodLabel,
    SampleCounts,
    SeriesByWindow,
    Spacing,
    WindowValues,
    spacing_of,
)
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.ledger import Interval, LedgerQuery
from kubectl_gputop.threads import gather

PARALLEL_QUERIES = 4
# VictoriaMetrics overwrites the newest points of a range query with older ones.
_OVERWRITTEN_SECONDS = 90
_DOWNSAMPLED_SECONDS = 300
_ENOUGH_SAMPLES = 20
_SPACING_UNKNOWN = f"its scrape interval is unknown, so a lone sample counts for {USUAL_SCRAPE_SECONDS} seconds"
_ONLY_DOWNSAMPLED = "it has only downsampled data for some hours in which pods began or ended, and those are left out"


class SeriesSelector(Struct, frozen=True):
    """The series of one metric that match. As text, it is PromQL."""

    metric: str
    matchers: tuple[str, ...]

    def __str__(self) -> str:
        return promql.selector(self.metric, *self.matchers)

    def of(self, metric: str) -> "SeriesSelector":
        return SeriesSelector(metric, self.matchers)

    def narrowed(self, labels: Iterable[tuple[str, str]], copies: int = 2) -> list["SeriesSelector"]:
        """Return selectors that each fit into a query, and together cover the series with any of these labels."""
        values = defaultdict(set)
        for name, value in labels:
            values[name].add(value)
        batches = (
            batch
            for name in values
            for batch in promql.one_of_batches(name, values[name], self.matchers, copies=copies)
        )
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


def _after(points: list[Point], start: float) -> list[Point]:
    """Prometheus 2 includes the start of a range."""
    return points[bisect_right(points, (start, math.inf)) :]


class Chunk:
    """Queries the windows of one chunk of the period."""

    def __init__(self, client: PrometheusClient, grid: Grid, windows: range) -> None:
        self.client, self.grid, self.windows = client, grid, windows
        self.end = min(windows[-1], grid.end)
        self.start = max(windows[0] - windows.step, grid.start)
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
        counts = self.over_time("count_over_time", selector, margin=1)
        fullest: dict[str, tuple[float, float, LabelSet]] = {}
        for key, row in counts.items():
            job, (count, window) = (
                dict(key).get("job", ""),
                max(((count, end) for end, count in row.items()), default=(0, 0)),
            )
            if count > fullest.get(job, (0,))[0]:
                fullest[job] = count, window, key
        spacings = {job: self._spacing(selector.metric, *entry) for job, entry in fullest.items()}
        return SampleCounts(counts, self.windows, {job: spacing for job, spacing in spacings.items() if spacing})

    def _spacing(self, metric: str, count: float, window: float, key: LabelSet) -> Spacing | None:
        """Find the time between scrapes from the fullest series, or else from any other that the same scrapes gave."""
        times = self._sample_times(metric, dict(key), window)
        # With a step of an hour, Thanos may count one point for each five minutes.
        is_downsampled = not times or len(times) > 1.5 * count + 1
        scrape = spacing_of(times) if len(times) >= _ENOUGH_SAMPLES else None
        target = [f"{name}={promql.quote(value)}" for name, value in key if name == "job"]
        for other in () if scrape else (metric, "up"):
            query = f"topk(1,count_over_time({promql.selector(other, *target)}[{self.windows.step}s]))"
            for sample in self.client.instant(query, min(window, self.grid.end)):
                scrape = spacing_of(self._sample_times(other, sample.labels, window))
            if scrape:
                break
        if not (scrape := scrape or spacing_of(times)):
            self.client.warn([_SPACING_UNKNOWN] if times else [])
            return None
        return Spacing(scrape, _DOWNSAMPLED_SECONDS if is_downsampled else scrape)

    def _sample_times(self, metric: str, labels: Mapping[str, str], window: float) -> list[float]:
        matchers = (f"{name}={promql.quote(value)}" for name, value in labels.items() if name != "__name__")
        end = min(window, self.grid.end)
        seconds = max(1, round(end - window + self.windows.step))
        all_series = self.client.raw_samples(promql.selector(metric, *matchers), seconds, end)
        return max(([time for time, _ in series.points] for series in all_series), key=len, default=[])

    def by_step(self, query: str, start: float, end: float, step: int) -> WindowValues:
        """Evaluate a query at each multiple of `step` after `start`, up to `end`."""
        first, last = (start // step + 1) * step, end // step * step
        reply = self.client.range(query, first, last, step) if first <= last else []
        return {_key_of(series.labels): dict(series.points) for series in reply if series.points}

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
            if not (reply := self.client.raw_samples(str(part), width, window)):
                self.client.warn([_ONLY_DOWNSAMPLED])
            return [
                (key, window, points)
                for series in reply
                if (key := _key_of(series.labels)) in wanted[window]
                and (points := _after(series.points, window - width))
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
