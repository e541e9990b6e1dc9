"""Turns the history of some devices into the curves that a job's or a node's page plots."""

from collections.abc import Iterable, Mapping, Sequence

from kubectl_gputop.analysis import timeseries
from kubectl_gputop.analysis.history import HistoryReader
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.model.devices import Device, Metric
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.gpu_models import gpu_model
from kubectl_gputop.model.history import Aggregation, History, Point
from kubectl_gputop.model.jobs import Period
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import MINUTE

RECENT_PLOT_SECONDS = 30 * MINUTE
PLOTTED = {
    Metric.DUTY: Aggregation.MEAN,
    Metric.TENSOR: Aggregation.MEAN,
    Metric.MEMORY_USED: Aggregation.MAX,
    Metric.POWER: Aggregation.MEAN,
}
_PLOT_POINTS = 120


def plot_step(seconds: float, is_detailed: bool = True) -> float:
    finest = timeseries.FINE_STEP_SECONDS if seconds > 20 * MINUTE else 5
    return max(finest, seconds // (_PLOT_POINTS * (2 if is_detailed else 1)))


def plotted_period(
    points: Mapping[Metric, Sequence[list[Point]]],
    start: float,
    end: float,
    step: float,
    devices: Iterable[Device],
    model: str | None,
) -> Period:
    """Return a period with only its curves. `points` has a list for each metric and device."""
    buckets, duties = max(1, min(_PLOT_POINTS, int((end - start) // step))), points[Metric.DUTY]
    silence = max((timeseries.longest_silence(device, step) for device in duties), default=0)
    max_gap = int((silence - 2) * buckets / (end - start))

    def mean_curve(by_device: Sequence[list[Point]]) -> tuple[float | None, ...]:
        means = timeseries.bucket_means((point for device in by_device for point in device), start, end, buckets)
        return timeseries.bridge_gaps(means, max_gap) if by_device else ()

    each_device = zip(*(mean_curve([device]) for device in duties if len(duties) > 1), strict=True)
    return Period(
        seconds=end - start,
        start=start,
        end=end,
        duty_percent=mean_curve(duties),
        slowest_duty_percent=tuple(
            min((duty for duty in moment if duty is not None), default=None) for moment in each_device
        ),
        memory_used_bytes=mean_curve(points[Metric.MEMORY_USED]),
        memory_total_bytes=max((device.memory_total_bytes or 0 for device in devices), default=0) or None,
        power_watts=mean_curve(points[Metric.POWER]),
        rated_watts=gpu_model(model).rated_watts,
    )


def node_period(snapshot: Snapshot, history: History, node: Node, seconds: float) -> Period:
    """Return the curves of a node's cards, whoever held them."""
    if not (seconds := min(seconds, snapshot.metrics.history_seconds)):
        raise GputopError(f"history needs Prometheus, and the source is {snapshot.metrics.source}.")
    reader, step = HistoryReader(history, snapshot), plot_step(seconds)
    cards = [device.card for device in node.devices if device.sampled_at or device.uuid]
    points = {
        metric: list(map(timeseries.merge, reader.of_cards(cards, metric, seconds, step, PLOTTED[metric]).values()))
        for metric in (Metric.DUTY, Metric.MEMORY_USED, Metric.POWER)
    }
    return plotted_period(points, snapshot.now - seconds, snapshot.now, step, node.devices, node.model)
