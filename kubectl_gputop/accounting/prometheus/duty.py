"""Turns one metric's series into stretches of duty."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from kubectl_gputop.accounting.prometheus.spans import Stretch
from kubectl_gputop.accounting.prometheus.windows import Chunk, Coverage, Points, Selection, SeriesKey, Table
from kubectl_gputop.metrics.exporters import ExporterSchema, clean, scale_of
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.units import DAY
from kubectl_gputop.threads import gather, spawn

# A subquery costs the store several times what a plain window does, so its step grows with the number of series.
_IDLE_POINTS_A_DAY = 300_000
_IDLE_STEPS = (15, 30, 60, 100, 150, 300)


def read_presence(
    chunk: Chunk, selection: Selection, counts: Table, pods: Mapping[SeriesKey, tuple[str, str]]
) -> dict[SeriesKey, list[Stretch]]:
    """When each of the series in `pods` had samples, whatever their values."""
    coverage = Coverage(counts, chunk.windows.step)
    stretches: dict[SeriesKey, list[Stretch]] = defaultdict(list)
    irregular: dict[float, set[SeriesKey]] = defaultdict(set)
    for key in pods:
        for window in counts[key].keys() & chunk.windows:
            if coverage.fills(key, window):
                stretches[key].append(Stretch(window - chunk.windows.step, window))
            else:
                irregular[window].add(key)
    for key, window, points in chunk.samples(selection, irregular, pods):
        starts, ends = coverage.edges(key, window, [time for time, _ in points])
        breaks = [index for index in range(1, len(starts)) if starts[index] != ends[index - 1]]
        stretches[key] += [
            Stretch(starts[first], ends[after - 1])
            for first, after in zip([0, *breaks], [*breaks, len(starts)], strict=True)
        ]
    return stretches


class DutyReader:
    """Reads the duty of one metric's series in one chunk."""

    def __init__(self, chunk: Chunk, schema: ExporterSchema, metric: Metric, idle_below_percent: float) -> None:
        self._chunk, self._schema, self._metric, self._idle_below = chunk, schema, metric, idle_below_percent

    def read(
        self, selection: Selection, counts: Table, pods: Mapping[SeriesKey, tuple[str, str]]
    ) -> dict[SeriesKey, list[Stretch]]:
        chunk, grid, width = self._chunk, self._chunk.grid, self._chunk.windows.step
        coverage = Coverage(counts, width)
        summarised = narrowed_if_short(selection, pods) if 2 * len(pods) < len(counts) else selection
        # A minimum matters only where it may be idle or garbage, and leaving the others out shrinks the reply.
        text, quiet = summarised.text(), max(1, self._idle_below)
        # Where the unit is certainly percent, a maximum matters only if it is garbage.
        is_percent = self._schema.scales.get(self._metric, 1) == 1
        lows, sums, highs = gather(
            chunk.table,
            [
                lambda duration: f"min_over_time({text}[{duration}]) <= {quiet!r}",
                lambda duration: f"sum_over_time({text}[{duration}])",
                lambda duration: f"max_over_time({text}[{duration}])" + (" > 100" if is_percent else ""),
            ],
        )
        peaks: dict[str, list[float]] = defaultdict(list)
        for key in highs.keys() & counts.keys():
            peaks[coverage.jobs[key]] += highs[key].values()
        scales = {job: scale_of(self._schema, self._metric, peaks[job]) for job in set(coverage.jobs.values())}

        stretches: dict[SeriesKey, list[Stretch]] = defaultdict(list)
        irregular: dict[float, set[SeriesKey]] = defaultdict(set)
        mixed: dict[float, dict[SeriesKey, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
        whole = {window for window in chunk.windows if grid.start <= window - width and grid.bucket_seconds >= width}
        for key in pods:
            scale, row = scales[coverage.jobs[key]], counts[key]
            own_sums, own_lows, own_highs = sums.get(key, {}), lows.get(key, {}), highs.get(key, {})
            for window in row.keys() & chunk.windows:
                total, low = own_sums.get(window, math.nan), own_lows.get(window, math.inf)
                high = own_highs.get(window, min(total, 100) if is_percent else math.nan) * scale
                is_valid = total >= 0 and low >= 0 and high <= 100
                if not (is_valid and window in whole and coverage.fills(key, window)):
                    irregular[window].add(key)
                elif round(low * scale, 4) <= self._idle_below < round(high, 4):
                    mixed[scale][key].append((window, total * scale / row[window] / 100))
                else:
                    idle = round(high, 4) <= self._idle_below
                    stretches[key].append(Stretch(window - width, window, total * scale / row[window] / 100, idle))
        pending_fractions = {}
        for scale, means in mixed.items():
            part = narrowed_if_short(selection, {key: pods[key] for key in means})
            series_count = len(counts if part is selection else means)
            pending_fractions[scale] = spawn(self._idle_fractions, part, series_count, scale)
        for key, window, points in chunk.samples(selection, irregular, pods):
            edges = coverage.edges(key, window, [time for time, _ in points])
            stretches[key] += self._from_samples(points, *edges, scales[coverage.jobs[key]])
        for scale, means in mixed.items():
            fractions = pending_fractions[scale].result()
            for key, windows in means.items():
                row = fractions.get(key, {})
                stretches[key] += [Stretch(end - width, end, busy, row.get(end, 0)) for end, busy in windows]
        return stretches

    def _idle_fractions(self, selection: Selection, series: int, scale: float) -> Table:
        """PromQL cannot count a window's samples below a threshold, so this looks at evenly spaced moments."""
        step = next((step for step in _IDLE_STEPS if series * DAY / step <= _IDLE_POINTS_A_DAY), _IDLE_STEPS[-1])
        idle, moments = f"({selection.text()} <= {self._idle_below / scale!r})", self._chunk.windows.step // step
        return self._chunk.table(lambda duration: f"clamp_max(count_over_time({idle}[{duration}:{step}s])/{moments},1)")

    def _from_samples(self, points: Points, starts: list[float], ends: list[float], scale: float) -> Iterator[Stretch]:
        """One stretch for each run of samples, cut at gaps, at garbage and at the edges of buckets."""
        grid = self._chunk.grid
        duties = {raw: clean(self._metric, raw, scale) for raw in {raw for _, raw in points}}
        run_start = run_end = limit = busy = idle = 0.0
        is_valid = False

        def run() -> Iterator[Stretch]:
            if length := run_end - run_start:
                yield Stretch(run_start, run_end, busy / length / 100 if is_valid else None, idle / length)

        for (_, raw), start, end in zip(points, starts, ends, strict=True):
            if end <= grid.start:
                continue
            duty = duties[raw]
            if start != run_end or start >= limit or is_valid != (duty is not None):
                yield from run()
                run_start, busy, idle, is_valid = start, 0, 0, duty is not None
                limit = (start // grid.bucket_seconds + 1) * grid.bucket_seconds
            run_end = end
            if duty is not None:
                busy += duty * (end - start)
                if duty <= self._idle_below:
                    idle += end - start
        yield from run()


def narrowed_if_short(selection: Selection, pods: Mapping[SeriesKey, tuple[str, str]]) -> Selection:
    """Only these pods' series, if one matcher can say so. It only saves work."""
    labels = {label for label, _ in pods.values()}
    parts = selection.narrowed(labels.pop(), (name for _, name in pods.values())) if len(labels) == 1 else []
    return parts[0] if len(parts) == 1 else selection
