"""Gives history to a source that has none, by remembering what it has said so far."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from statistics import fmean, median

from msgspec.structs import replace

from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.devices import RECENT_SECONDS, Device, DeviceKey, Metric, PodKey
from kubectl_gputop.model.history import Aggregation, HistoryQuery, Point, TimeSeries
from kubectl_gputop.model.samples import DeviceSample, Metrics, MetricsRequest, Targets
from kubectl_gputop.model.units import HOUR

_KEPT_SECONDS = 2 * HOUR
_THINNED_STEP_SECONDS = 30
_MAX_POINTS = 500
_FIELDS = {
    Metric.DUTY: "duty_percent",
    Metric.MEMORY_USED: "memory_used_bytes",
    Metric.POWER: "power_watts",
}
_AGGREGATIONS: dict[Aggregation, Callable[[list[float]], float]] = {
    Aggregation.MEAN: fmean,
    Aggregation.MAX: max,
    Aggregation.SUSTAINED: median,
}


def downsample(points: list[Point], query: HistoryQuery) -> list[Point]:
    """Reduces raw samples to the points that a Prometheus would give for the query."""
    end, step, steps = query.end, query.step_seconds, defaultdict(list)
    for time, value in points:
        if end - query.seconds < time <= end:
            steps[end - step * math.floor((end - time) / step)].append(value)
    if query.aggregation is Aggregation.EACH:
        return [(time, value) for time, values in steps.items() for value in dict.fromkeys(values)]
    return [(time, _AGGREGATIONS[query.aggregation](values)) for time, values in steps.items()]


class Recorder:
    """Wraps a source for a live view, and keeps two hours of its samples in memory."""

    def __init__(self, source: MetricsSource, clock: Callable[[], float]) -> None:
        self._source, self._clock = source, clock
        self._started_at: float | None = None
        self._lock = threading.Lock()
        self._series: dict[tuple[Metric, DeviceKey, PodKey | None], tuple[Device, list[Point]]] = {}

    @property
    def refresh_seconds(self) -> float:
        return self._source.refresh_seconds

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        metrics, now = self._source.read(request, targets), self._clock()
        self._started_at = self._started_at or now
        with self._lock:
            self._record(metrics, now)
            samples = tuple(self._with_recent_duty(sample, now) for sample in metrics.samples)
        return replace(metrics, samples=samples, history_seconds=max(1, min(_KEPT_SECONDS, now - self._started_at)))

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        with self._lock:
            return [
                TimeSeries(device, pod, query.step_seconds, downsample(points, query))
                for (metric, _, pod), (device, points) in self._series.items()
                if metric is query.metric and (pod in query.pods or device.card in query.cards)
            ]

    def _record(self, metrics: Metrics, now: float) -> None:
        for sample in metrics.samples:
            device = sample.device
            values = {metric: by_card.get(device.card) for metric, by_card in metrics.card_values.items()}
            values |= {metric: getattr(device, field) for metric, field in _FIELDS.items()}
            for metric, value in values.items():
                if value is not None:
                    self._series.setdefault((metric, device.key, sample.pod), (device, []))[1].append((now, value))
        for key, (_, points) in list(self._series.items()):
            if len(points) > _MAX_POINTS or points[0][0] < now - _KEPT_SECONDS - RECENT_SECONDS:
                points[:] = _thinned(points, now)
            if not points:
                del self._series[key]

    def _with_recent_duty(self, sample: DeviceSample, now: float) -> DeviceSample:
        _, points = self._series.get((Metric.DUTY, sample.device.key, sample.pod), (sample.device, []))
        recent = [value for time, value in points if time > now - RECENT_SECONDS]
        return replace(sample, device=replace(sample.device, recent_duty_percent=fmean(recent) if recent else None))


def _thinned(points: list[Point], now: float) -> list[Point]:
    older = (point for point in points if RECENT_SECONDS < now - point[0] < _KEPT_SECONDS)
    sparse = {point[0] // _THINNED_STEP_SECONDS: point for point in older}
    return [*sparse.values(), *(point for point in points if now - point[0] <= RECENT_SECONDS)]
