"""Turns the summaries and samples of one metric's series into measurements of duty and power."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from statistics import fmean

from kubectl_gputop.accounting.chunks import Grid
from kubectl_gputop.accounting.time_intervals import Measurement
from kubectl_gputop.accounting.windows import LabelSet, SampleCounts, SeriesByWindow, WindowValues
from kubectl_gputop.metrics.exporters import INDEX_LABELS, ExporterSchema, clean, scale_of
from kubectl_gputop.metrics.series import pod_of
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.ledger import LedgerQuery


class DutyTally:
    """The duty of one metric's series in one chunk. Add the summaries first: they show what else is needed."""

    def __init__(self, query: LedgerQuery, counts: SampleCounts, schema: ExporterSchema, metric: Metric) -> None:
        self._grid, self._counts, self._schema, self._metric = Grid.of(query), counts, schema, metric
        self.idle_below = query.idle_below_percent
        # No measurement mixes an existing pod's samples with those from before its start or after its end.
        self._cuts = {
            key: (existing.start, existing.end)
            for key in counts.counts
            if (pod := pod_of(schema, dict(key))[0]) and (existing := query.existing_pods.get(pod))
        }
        self.is_percent = schema.scales.get(metric, 1) == 1
        self.measurements: dict[LabelSet, list[Measurement]] = defaultdict(list)
        self.irregular: SeriesByWindow = defaultdict(set)
        """The windows that wait for `add_samples`."""
        self.partly_idle: dict[float, dict[LabelSet, list[Point]]] = defaultdict(lambda: defaultdict(list))
        """By their series' scale, the windows that wait for `add_idle_fractions`, each with how busy it was."""
        self._uniform: dict[tuple[LabelSet, float], tuple[float, bool]] = {}
        self._scales: dict[str, float] = {}

    @property
    def scale(self) -> float:
        """The factor to percent, once the summaries have shown it."""
        return min(self._scales.values(), default=1)

    def add_summaries(
        self, keys: Iterable[LabelSet], lows: WindowValues, means: WindowValues, highs: WindowValues
    ) -> None:
        """Add each window's summary. A low may be absent if it is not idle, and a high if it is a valid percentage."""
        jobs = self._counts.scrape_jobs
        peaks: dict[str, list[float]] = defaultdict(list)
        for key in highs.keys() & jobs.keys():
            peaks[jobs[key]] += highs[key].values()
        self._scales = {job: scale_of(self._schema, self._metric, peaks[job]) for job in set(jobs.values())}
        for key in keys:
            self._add_summary(key, lows.get(key, {}), means.get(key, {}), highs.get(key, {}))

    def _add_summary(
        self, key: LabelSet, lows: dict[float, float], means: dict[float, float], highs: dict[float, float]
    ) -> None:
        grid, width = self._grid, self._counts.windows.step
        scale, counts = self._scales[self._counts.scrape_jobs[key]], self._counts.counts[key]
        for window in counts.keys() & self._counts.windows:
            mean, low = means.get(window, math.nan), lows.get(window, math.inf)
            high = highs.get(window, (100 if mean else 0) if self.is_percent else math.nan) * scale
            busy = mean * scale / 100
            is_valid = 0 <= busy <= 1 + 1e-9 and low >= 0 and high <= 100
            is_uncut = grid.start <= window - width and window <= self._next_cut(key, window - width)
            is_idle = round(high, 4) <= self.idle_below
            is_partly_idle = not is_idle and round(low * scale, 4) <= self.idle_below
            if not (is_valid and is_uncut and self._counts.fills(key, window)):
                self.irregular[window].add(key)
                if is_valid and is_uncut and not is_partly_idle:
                    self._uniform[key, window] = busy, is_idle
            elif is_partly_idle:
                self.partly_idle[scale][key].append((window, busy))
            else:
                self.measurements[key].append(Measurement(window - width, window, busy, idle=is_idle))

    def take_siblings(self) -> dict[tuple[LabelSet, float], list[LabelSet]]:
        """Take from `irregular` the windows that lack only their samples' times, and return them by one of each group.

        A pod's cards are scraped together, so the times of one card serve for all that have as many samples.
        """
        groups, shared = defaultdict(list), cache(partial(_without_card, self._schema))
        for key, window in self._uniform:
            groups[shared(key), window, self._counts.counts[key][window]].append(key)
        siblings = {(keys[0], window): keys for (_, window, _), keys in groups.items() if len(keys) > 1}
        for (_, window), keys in siblings.items():
            self.irregular[window].difference_update(keys)
        return siblings

    def add_times(self, keys: Sequence[LabelSet], window: float, points: Sequence[Point]) -> None:
        """Add the measurements of siblings. After a gap the name may be another pod's, so they are irregular again."""
        for key in keys:
            if len(covered := self._counts.covered(key, window, points)) == 1:
                self.measurements[key].append(Measurement(*covered[0], *self._uniform[key, window]))
            else:
                self.irregular[window].add(key)

    def _next_cut(self, key: LabelSet, start: float) -> float:
        """Return when a measurement that begins at `start` must end."""
        end = (start // self._grid.bucket_seconds + 1) * self._grid.bucket_seconds
        for cut in self._cuts.get(key, ()):
            if start < cut < end:
                end = cut
        return end

    def add_idle_fractions(self, scale: float, fractions: WindowValues) -> None:
        width = self._counts.windows.step
        for key, windows in self.partly_idle[scale].items():
            idle = fractions.get(key, {})
            self.measurements[key] += [Measurement(end - width, end, busy, idle.get(end, 0)) for end, busy in windows]

    def add_samples(self, key: LabelSet, window: float, points: Sequence[Point]) -> None:
        """Add a measurement for each run of samples. A run ends at a gap, at garbage and at the next cut."""
        grid, scale = self._grid, self._scales[self._counts.scrape_jobs[key]]
        duties = {raw: clean(self._metric, raw, scale) for raw in {raw for _, raw in points}}
        run_start = run_end = cut = busy = idle = 0.0
        is_valid = False

        def end_run() -> None:
            if length := run_end - run_start:
                mean = busy / length / 100 if is_valid else None
                self.measurements[key].append(Measurement(run_start, run_end, mean, idle / length))

        for (_, raw), start, end in zip(points, *self._counts.edges(key, window, points), strict=True):
            if end <= grid.start:
                continue
            duty = duties[raw]
            if start != run_end or start >= cut or is_valid != (duty is not None):
                end_run()
                run_start, busy, idle, is_valid = start, 0, 0, duty is not None
                cut = self._next_cut(key, start)
            run_end = end
            if duty is not None:
                busy += duty * (end - start)
                if duty <= self.idle_below:
                    idle += end - start
        end_run()


def _without_card(schema: ExporterSchema, key: LabelSet) -> LabelSet:
    of_card = {*schema.uuid_labels, *INDEX_LABELS, "device", "pci_bus_id"}
    return frozenset(label for label in key if label[0] not in of_card)


def with_watts(measurements: list[Measurement], watts: dict[float, float], window_seconds: int) -> list[Measurement]:
    """Give each measurement the mean power of its window, or else that of the other windows."""
    if not watts:
        return measurements
    usual = fmean(watts.values())
    return [
        Measurement(start, end, busy, idle, watts.get((start // window_seconds + 1) * window_seconds, usual))
        for start, end, busy, idle, _ in measurements
    ]
