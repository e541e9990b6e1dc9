"""Gives history to a source that has none, by remembering what it has said so far."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from statistics import fmean, median

from msgspec.structs import replace

from kubectl_gputop.metrics.source import MetricsSource, WithoutLedger
from kubectl_gputop.model.containers import ContainerQuery, ContainerSeries
from kubectl_gputop.model.devices import RECENT_SECONDS, Device, DeviceKey, Metric, PodKey
from kubectl_gputop.model.history import Aggregation, HistoryQuery, Point, TimeSeries
from kubectl_gputop.model.samples import CardQuery, DeviceSample, MetricNeeds, Metrics, MetricsRequest, Targets
from kubectl_gputop.model.units import HOUR

_KEPT_SECONDS = 2 * HOUR
_THINNED_STEP_SECONDS = 30
_MAX_POINTS = 500
_FIELDS = {
    Metric.DUTY: "duty_percent",
    Metric.MEMORY_USED: "memory_used_bytes",
    Metric.POWER: "power_watts",
}
_CLOCK_EVENTS = MetricNeeds(cards=frozenset({CardQuery(Metric.CLOCK_EVENTS)}))
_ENERGY = MetricNeeds(cards=frozenset({CardQuery(Metric.ENERGY)}))
_AGGREGATIONS: dict[Aggregation, Callable[[list[float]], float]] = {
    Aggregation.MEAN: fmean,
    Aggregation.MAX: max,
    Aggregation.SUSTAINED: median,
}


class MemoryHistory:
    """Keeps raw samples in memory, and answers from them as a Prometheus would."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._series: dict[tuple[Metric, DeviceKey, PodKey | None], tuple[Device, list[Point]]] = {}

    def add(self, metric: Metric, device: Device, pod: PodKey | None, points: Iterable[Point]) -> None:
        self._series.setdefault((metric, device.key, pod), (device, []))[1].extend(points)

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        with self._lock:
            return [
                TimeSeries(device, pod, query.step_seconds, _downsampled(points, query))
                for (metric, _, pod), (device, points) in self._series.items()
                if metric is query.metric and (pod in query.pods or device.card in query.cards)
            ]

    def container_history(self, query: ContainerQuery) -> list[ContainerSeries]:
        return []

    def card_values(self, query: CardQuery, now: float) -> dict[str, float]:
        by_card: dict[str, list[float]] = defaultdict(list)
        for (metric, (card, _), _), (_, points) in self._series.items():
            if metric is query.metric:
                by_card[card] += [value for time, value in points if time > now - query.seconds]
        aggregate = _AGGREGATIONS.get(query.aggregation, max)
        return {card: aggregate(values) for card, values in by_card.items() if values}

    def with_recent_duty(self, sample: DeviceSample, now: float) -> DeviceSample:
        _, points = self._series.get((Metric.DUTY, sample.device.key, sample.pod), (sample.device, []))
        recent = [value for time, value in points if time > now - RECENT_SECONDS]
        return replace(sample, device=replace(sample.device, recent_duty_percent=fmean(recent) if recent else None))


class Recorder(MemoryHistory, WithoutLedger):
    """Wraps a source for a live view, and keeps two hours of its samples in memory."""

    def __init__(self, source: MetricsSource, clock: Callable[[], float]) -> None:
        super().__init__()
        self._source, self._clock = source, clock
        self._started_at: float | None = None

    @property
    def refresh_seconds(self) -> float:
        return self._source.refresh_seconds

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        if any(query.metric is Metric.SM_CLOCK for query in request.needs.cards):
            # Rules ask the history why a clock was low, and it has only what was read.
            request = replace(request, needs=request.needs | _CLOCK_EVENTS)
        if request.needs.recent_duty:  # The idle rules ask the history whether the exporter has frozen.
            request = replace(request, needs=request.needs | _ENERGY)
        metrics, now = self._source.read(request, targets), self._clock()
        self._started_at = self._started_at or now
        with self._lock:
            self._record(metrics, now)
            samples = tuple(self.with_recent_duty(sample, now) for sample in metrics.samples)
            card_values = metrics.card_values | {
                query.metric: by_card
                for query in request.needs.cards
                if query.seconds and (by_card := self.card_values(query, now))
            }
        history_seconds = max(1, min(_KEPT_SECONDS, now - self._started_at))
        return replace(metrics, samples=samples, card_values=card_values, history_seconds=history_seconds)

    def _record(self, metrics: Metrics, now: float) -> None:
        for sample in metrics.samples:
            device = sample.device
            values = {metric: by_card.get(device.card) for metric, by_card in metrics.card_values.items()}
            values |= {metric: getattr(device, field) for metric, field in _FIELDS.items()}
            for metric, value in values.items():
                if value is not None:
                    self.add(metric, device, sample.pod, [(now, value)])
        for key, (_, points) in list(self._series.items()):
            if len(points) > _MAX_POINTS or points[0][0] < now - _KEPT_SECONDS - RECENT_SECONDS:
                points[:] = _thinned(points, now, keep_each_value=key[0] is Metric.XID)
            if not points:
                del self._series[key]


def _downsampled(points: list[Point], query: HistoryQuery) -> list[Point]:
    end, step, steps = query.end, query.step_seconds, defaultdict(list)
    for time, value in points:
        if end - query.seconds < time <= end:
            steps[end - step * math.floor((end - time) / step)].append(value)
    if query.aggregation is Aggregation.EACH:
        return [(time, value) for time, values in steps.items() for value in dict.fromkeys(values)]
    return [(time, _AGGREGATIONS[query.aggregation](values)) for time, values in steps.items()]


def _thinned(points: list[Point], now: float, keep_each_value: bool) -> list[Point]:
    older = (point for point in points if RECENT_SECONDS < now - point[0] < _KEPT_SECONDS)
    sparse = {
        (time // _THINNED_STEP_SECONDS, value if keep_each_value else None): (time, value) for time, value in older
    }
    return [*sorted(sparse.values()), *(point for point in points if now - point[0] <= RECENT_SECONDS)]
