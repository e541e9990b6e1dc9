"""Reads series window by window.

The store summarises the windows that a series fills. Where a series begins, ends or has a gap, its samples are read as
they were scraped. No instant selector decides how long a series lasted, since a sample lingers there for five minutes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import median_low

from msgspec import Struct

from kubectl_gputop.accounting.prometheus.chunks import Grid
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.model.ledger import LedgerQuery
from kubectl_gputop.model.samples import FRESH_SECONDS, MAX_SCRAPE_SECONDS
from kubectl_gputop.threads import gather

SeriesKey = frozenset[tuple[str, str]]
Table = dict[SeriesKey, dict[float, float]]
"""For each series, a value for each window."""
Points = list[tuple[float, float]]

PARALLEL_QUERIES = 4
_USUAL_SCRAPE_SECONDS = 60
# VictoriaMetrics overwrites the newest points of a range query with older ones.
_UNSETTLED_SECONDS = 90
_MIN_FULL_WINDOWS = 3


class Selection(Struct, frozen=True):
    """The series of one metric that match."""

    metric: str
    matchers: tuple[str, ...]

    def text(self, *more: str) -> str:
        return promql.selector(self.metric, *self.matchers, *more)

    def narrowed(self, label: str, values: Iterable[str]) -> list["Selection"]:
        batches = promql.one_of_batches(label, set(values), self.matchers)
        return [Selection(self.metric, (*self.matchers, batch)) for batch in batches]


def pod_scopes(query: LedgerQuery, pod_labels: Iterable[tuple[str, str]]) -> list[tuple[str, ...]]:
    """Alternative matchers that cover the query's pods, whichever labels name them."""
    namespaces: list[str] = []
    prefixes: list[str] = []
    for namespace_label, pod_label in pod_labels:
        for renamed in ("", "exported_"):
            if query.namespace:
                namespaces.append(f"{renamed}{namespace_label}={promql.quote(query.namespace)}")
            if query.pod_prefixes:
                prefixes.append(promql.one_of(renamed + pod_label, query.pod_prefixes, "(", ").*"))
    if prefixes and promql.fit_one_query(prefixes[-1:], ()):
        return [(matcher,) for matcher in prefixes]
    return [(matcher,) for matcher in namespaces] or [()]


@lru_cache(maxsize=2**14)
def _shared(label: tuple[str, str]) -> tuple[str, str]:
    """Several tables have the same series, and the series have most of their labels in common."""
    return label


def key_of(labels: dict[str, str]) -> SeriesKey:
    labels.pop("__name__", None)
    return frozenset(map(_shared, labels.items()))


class Chunk:
    """Queries the windows of one chunk of the period."""

    def __init__(self, client: PrometheusClient, grid: Grid, windows: range) -> None:
        self.client, self.grid, self.windows = client, grid, windows
        self.end = min(windows[-1], grid.end)
        self.duration = f"{max(1, round(self.end - windows[0] + windows.step))}s"

    def table(self, expression: Callable[[str], str], margin: int = 0) -> Table:
        """Evaluates an expression, which is given a duration, for each window and for `margin` more on each side."""
        width, period_end = self.windows.step, self.grid.end
        last = min(self.windows[-1] + margin * width, self.grid.windows[-1])
        windows = range(self.windows[0] - margin * width, last + 1, width)
        settled = [window for window in windows if window <= period_end - _UNSETTLED_SECONDS]
        table: Table = defaultdict(dict)
        if settled:
            # Prometheus 2 includes both ends of a range, so a whole window would count a sample twice.
            for series in self.client.range(expression(f"{width * 1000 - 1}ms"), settled[0], settled[-1], width):
                table[key_of(series.labels)].update(series.points)
        for window in windows[len(settled) :]:
            end = min(window, period_end)
            duration = f"{max(1, round((end - window + width) * 1000) - 1)}ms"
            for sample in self.client.instant(expression(duration), end):
                table[key_of(sample.labels)][window] = sample.value
        return dict(table)

    def over_time(self, function: str, selection: Selection, margin: int = 0) -> Table:
        return self.table(lambda duration: f"{function}({selection.text()}[{duration}])", margin)

    def has_series(self, selection: Selection) -> bool:
        return bool(self.client.instant(f"count(count_over_time({selection.text()}[{self.duration}]))", self.end))

    def label_sets(self, selections: Iterable[Selection]) -> list[dict[str, str]]:
        """The labels of the series that have a sample in the chunk."""
        queries = [f"count_over_time({selection.text()}[{self.duration}])" for selection in selections]
        replies = gather(lambda query: self.client.instant(query, self.end), queries, PARALLEL_QUERIES)
        return [sample.labels for reply in replies for sample in reply]

    def samples(
        self,
        selection: Selection,
        wanted: Mapping[float, Collection[SeriesKey]],
        pods: Mapping[SeriesKey, tuple[str, str]],
    ) -> Iterator[tuple[SeriesKey, float, Points]]:
        """The samples of some series in some windows. `pods` has each series' pod label and its value."""
        width = self.windows.step
        requests = []
        for window, keys in wanted.items():
            names = defaultdict(set)
            for key in keys:
                names[pods[key][0]].add(pods[key][1])
            requests += [(window, part) for label in names for part in selection.narrowed(label, names[label])]

        def fetch(request: tuple[float, Selection]) -> list[tuple[SeriesKey, float, Points]]:
            window, part = request
            return [
                (key, window, points)
                for series in self.client.raw_samples(part.text(), width, window)
                if (key := key_of(series.labels)) in wanted[window]
                and (points := [point for point in series.points if window - width < point[0] <= window])
            ]

        for first in range(0, len(requests), 2 * PARALLEL_QUERIES):  # A few at a time, to bound the memory.
            for reply in gather(fetch, requests[first : first + 2 * PARALLEL_QUERIES], PARALLEL_QUERIES):
                yield from reply


class Coverage:
    """Tells from the number of samples in each window which windows a series fills, and what time its samples cover."""

    def __init__(self, counts: Table, width: int) -> None:
        self._counts, self._width = counts, width
        self.jobs = {key: dict(key).get("job", "") for key in counts}
        by_job = defaultdict(list)
        for key, job in self.jobs.items():
            by_job[job].append(counts[key])
        self._full = {job: _full_count(rows) for job, rows in by_job.items()}
        self._intervals = {job: width / full for job, full in self._full.items() if full}

    def fills(self, key: SeriesKey, window: float) -> bool:
        counts, full = self._counts[key], self._full[self.jobs[key]]
        return 0 < full <= counts[window] and window - self._width in counts and window + self._width in counts

    def edges(self, key: SeriesKey, window: float, times: Sequence[float]) -> tuple[list[float], list[float]]:
        """When each sample begins and ends to count. It stands for one scrape interval, or until the next sample."""
        distances = [after - before for before, after in pairwise(times)]
        job, counts = self.jobs[key], self._counts[key]
        interval = median_low(distances) if distances else float("inf")
        if interval > 1.1 * MAX_SCRAPE_SECONDS:
            interval = self._intervals.get(job, _USUAL_SCRAPE_SECONDS)
        elif not self._full[job]:
            self._intervals[job] = interval
        # One failed scrape is no outage, and a sample stays fresh as long as it does for the other commands.
        reach = max(2.5 * interval, FRESH_SECONDS + 1)
        starts = list(times)
        ends = [after if after - time < reach else time + interval for time, after in pairwise(times)]
        ends.append(times[-1] + interval)
        # Where the series goes on in the next window, the two meet at the boundary.
        if window - self._width in counts and times[0] - (window - self._width) < reach - interval:
            starts[0] = window - self._width
        if window + self._width in counts and window - times[-1] < reach - interval:
            ends[-1] = window
        return starts, ends


def _full_count(rows: Sequence[dict[float, float]]) -> float:
    """How many samples one scrape job puts into a window without a gap, or 0 if too few windows agree."""
    frequencies: Counter[float] = Counter()
    for row in rows:
        frequencies.update(row.values())
    full = max(frequencies, default=0)
    if frequencies[full - 1] > frequencies[full]:  # Jitter moves a sample across a boundary now and then.
        full -= 1
    windows = {window for row in rows for window, count in row.items() if count >= full}
    return full if len(windows) >= _MIN_FULL_WINDOWS else 0
