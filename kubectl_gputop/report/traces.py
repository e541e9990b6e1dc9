"""Arithmetic on one device's points, and whose points they are."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from kubectl_gputop.model.devices import FRESH_SECONDS, PodKey, Point, TimeSeries
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.report.join import Join

DeviceKey = tuple[str, int | None]
FINE_STEP_SECONDS = 30
_NEEDED_COVERAGE = 0.8


def merged(traces: Sequence[TimeSeries]) -> list[Point]:
    """One device has several series when a label changes, such as its tenant's."""
    if len(traces) == 1:
        return traces[0].points
    # Sorted, the largest value of a moment comes last and stays.
    return list(dict(sorted(point for trace in traces for point in trace.points)).items())


def by_card(traces: Iterable[TimeSeries]) -> dict[str, list[TimeSeries]]:
    grouped = defaultdict(list)
    for trace in traces:
        grouped[trace.device.card].append(trace)
    return grouped


class PodTraces:
    def __init__(self, traces: Iterable[TimeSeries], join: Join) -> None:
        self._join = join
        self._by_pod: dict[PodKey | None, list[TimeSeries]] = defaultdict(list)
        for trace in traces:
            self._by_pod[trace.pod].append(trace)

    def of(self, pod: Pod) -> dict[DeviceKey, list[Point]]:
        """Each device's points that lie wholly inside the pod's life."""
        if pod.started_at is None:
            return {}
        named = self._by_pod.get(pod.key, [])
        end = pod.ended_at or float("inf")
        by_device = defaultdict(list)
        for trace in self._join.names.of_pod(pod, named, len(self._join.samples.clusters) > 1):
            by_device[trace.device.key].append(trace)
        found = {}
        for key, traces in by_device.items():
            first = pod.started_at + traces[0].step_seconds - 1
            if points := [point for point in merged(traces) if first <= point[0] <= end + 1]:
                found[key] = points
        return found


def covered_seconds(points: Sequence[Point], step: float, start: float, end: float) -> float:
    """A sample is fresh for two minutes, so a shorter silence is a slow scrape and not a gap."""
    longest = max(step, FRESH_SECONDS) + 1
    covered, previous = 0.0, start
    for moment, _ in points:
        if moment > start:
            covered += moment - previous if moment - previous <= longest else step
            previous = moment
    return min(end - start, covered + (end - previous if covered and end - previous <= longest else 0))


def window(points: Sequence[Point], step: float, now: float, seconds: float) -> list[float] | None:
    """The values of the last `seconds`, or None if they cover too little of it to judge by."""
    if covered_seconds(points, step, now - seconds, now) < _NEEDED_COVERAGE * seconds:
        return None
    return [value for moment, value in points if moment > now - seconds]


def percentile(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[round(fraction * (len(values) - 1))]


def bucket_means(points: Iterable[Point], start: float, end: float, count: int) -> tuple[float | None, ...]:
    buckets: list[list[float]] = [[] for _ in range(count)]
    width = (end - start) / count
    for moment, value in points:
        if moment > start:
            buckets[min(count - 1, int((moment - start - 0.5) // width))].append(value)
    return tuple(fmean(bucket) if bucket else None for bucket in buckets)


def bridged(values: Sequence[float | None], most: int) -> tuple[float | None, ...]:
    """Each value also stands for up to `most` unknown ones after it, as a sample does while it is fresh."""
    filled, last, age = [], None, 0
    for value in values:
        last, age = (last, age + 1) if value is None else (value, 0)
        filled.append(last if age <= most else None)
    return tuple(filled)
