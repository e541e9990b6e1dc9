"""History for a source that has none: what it has said so far."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, median

from msgspec.structs import replace

from kubectl_gputop.metrics.source import MetricsRequest, MetricsSource
from kubectl_gputop.model.devices import Aggregation, Device, HistoryQuery, Metric, Metrics, PodKey, Point, TimeSeries
from kubectl_gputop.model.units import HOUR, MINUTE

_KEPT_SECONDS = 2 * HOUR
_DENSE_SECONDS = 10 * MINUTE
_THINNED_STEP_SECONDS = 30
_FIELDS = {
    Metric.DUTY: "duty_percent",
    Metric.MEMORY_USED: "memory_used_bytes",
    Metric.POWER: "power_watts",
}
_REDUCE: dict[Aggregation, Callable[[list[float]], float]] = {
    Aggregation.MEAN: fmean,
    Aggregation.MAX: max,
    Aggregation.SUSTAINED: median,
}


class Recorder:
    def __init__(self, source: MetricsSource, clock: Callable[[], float]) -> None:
        self._source, self._clock = source, clock
        self._began: float | None = None
        self._lock = threading.Lock()
        self._series: dict[tuple[Metric, object, PodKey | None], tuple[Device, list[Point]]] = {}

    @property
    def refresh_seconds(self) -> float:
        return self._source.refresh_seconds

    def read(self, scope: MetricsRequest) -> Metrics:
        metrics, now = self._source.read(replace(scope, temperatures=True)), self._clock()
        self._began = self._began or now
        with self._lock:
            self._record(metrics, now)
            readings = tuple(
                replace(one, device=replace(one.device, recent_duty_percent=self._recent(one.device, one.pod, now)))
                for one in metrics.readings
            )
        return replace(metrics, readings=readings, history_seconds=max(1, min(_KEPT_SECONDS, now - self._began)))

    def _record(self, metrics: Metrics, now: float) -> None:
        def add(quantity: Metric, device: Device, pod: PodKey | None, value: float | None) -> None:
            if value is not None:
                self._series.setdefault((quantity, device.key, pod), (device, []))[1].append((now, value))

        for one in metrics.readings:
            for quantity, field in _FIELDS.items():
                add(quantity, one.device, one.pod, getattr(one.device, field))
            for quantity, by_card in metrics.health.items():
                add(quantity, one.device, one.pod, by_card.get(one.device.card))
        for key, (_, points) in list(self._series.items()):
            if len(points) > 500 or points[0][0] < now - _KEPT_SECONDS - _DENSE_SECONDS:
                points[:] = _thinned(points, now)
            if not points:
                del self._series[key]

    def _recent(self, device: Device, pod: PodKey | None, now: float) -> float | None:
        _, points = self._series.get((Metric.DUTY, device.key, pod), (device, []))
        recent = [value for at, value in points if at > now - _DENSE_SECONDS]
        return fmean(recent) if recent else None

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        end, step, traces = query.end or self._clock(), query.step_seconds, []
        with self._lock:
            for (quantity, _, pod), (device, points) in self._series.items():
                if quantity is query.quantity and (pod in query.pods or device.card in query.cards):
                    steps = defaultdict(list)
                    for at, value in points:
                        if end - query.seconds < at <= end:
                            steps[end - step * math.floor((end - at) / step)].append(value)
                    reduced = [(at, _REDUCE[query.reducer](values)) for at, values in steps.items()]
                    traces.append(TimeSeries(device, pod, step, reduced))
        return traces


def _thinned(points: list[Point], now: float) -> list[Point]:
    older = (point for point in points if _DENSE_SECONDS < now - point[0] < _KEPT_SECONDS)
    sparse = {point[0] // _THINNED_STEP_SECONDS: point for point in older}
    return [*sparse.values(), *(point for point in points if now - point[0] <= _DENSE_SECONDS)]
