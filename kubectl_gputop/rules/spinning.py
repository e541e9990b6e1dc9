"""Tells a GPU that spins from one that works.

A GPU that waits in a collective runs a kernel that only polls: its duty is 100%, it does not touch memory, and it draws
little power. Where memory activity is not exported, the only sign is that its power has fallen.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, latest_window, percentile
from kubectl_gputop.model.devices import SPIN_ACTIVITY_PERCENT, SPIN_DUTY_PERCENT, DeviceKey, Metric
from kubectl_gputop.model.gpu_models import gpu_model
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.units import DAY, HOUR, MINUTE
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.subjects import AllocatedGpu, points_of

SPIN_SECONDS = 10 * MINUTE
ALL_SPIN_SECONDS = 5 * MINUTE
"""This is enough if every GPU of a job spins. PyTorch ends such a job after ten minutes."""
LONGEST_CHECKPOINT_SECONDS = 20 * MINUTE
"""A rank that writes a checkpoint idles while the others spin, and real ones have taken 15 minutes."""

_BASELINE_SECONDS = 5 * MINUTE
# Length and step. Each is asked only about the GPUs that the one before has left open.
_LOOKBACKS = ((HOUR, MINUTE), (6 * HOUR, 2 * MINUTE), (DAY, 10 * MINUTE))


class PowerFall(NamedTuple):
    onset: float
    earlier_watts: float


PowerFalls = dict[DeviceKey, PowerFall]


def latest_activity(ctx: RuleContext, gpu: AllocatedGpu) -> float | None:
    return ctx.metrics.card_values.get(Metric.MEMORY_ACTIVITY, {}).get(gpu.device.card)


def is_spin(duty: float | None, activity: float | None) -> bool:
    """Tell whether one sample shows a GPU that spins."""
    return (duty or 0) >= SPIN_DUTY_PERCENT and activity is not None and activity <= SPIN_ACTIVITY_PERCENT


def shows_work(gpu: AllocatedGpu, activity: float | None = None, watts: float | None = None) -> bool:
    """Tell whether this memory activity or power rules out a spin. Power cannot if the model's rating is unknown."""
    if activity is not None and activity > SPIN_ACTIVITY_PERCENT:
        return True
    return watts is not None and gpu_model(gpu.device.model).is_working_at(watts)


def spin_times(gpu: AllocatedGpu, duty: DevicePoints, activity: DevicePoints, power: DevicePoints) -> set[float]:
    """Return the times at which a GPU may have spun. Without memory activity, low power stands in for it."""
    key, rated = gpu.device.key, gpu_model(gpu.device.model).rated_watts
    if activity[key]:
        quiet = {time for time, percent in activity[key] if percent <= SPIN_ACTIVITY_PERCENT}
    else:
        quiet = {time for time, watts in power[key] if rated and not shows_work(gpu, watts=watts)}
    return {time for time, percent in duty[key] if percent >= SPIN_DUTY_PERCENT and time in quiet}


def low_watts(power: Sequence[Point], seconds: float) -> float | None:
    """Return the level that a GPU's power has stayed under lately."""
    values = latest_window(power, FINE_STEP_SECONDS, seconds).values
    return percentile(values, 0.9) if values else None


def power_falls(ctx: RuleContext, gpus: Sequence[AllocatedGpu], watts: dict[DeviceKey, float]) -> PowerFalls:
    """Find the last time that each GPU drew clearly more than these watts, up to a day back."""
    falls = {}
    for seconds, step in _LOOKBACKS:
        power, undecided = points_of(ctx, gpus, Metric.POWER, seconds, step), []
        for gpu in gpus:
            earlier = _until_last_above(power[gpu.device.key], 1.3 * watts[gpu.device.key])
            if earlier and earlier[-1][0] - earlier[0][0] + step >= _BASELINE_SECONDS:
                falls[gpu.device.key] = PowerFall(earlier[-1][0], percentile([value for _, value in earlier], 0.9))
            elif ctx.has_run_for(gpu.instance, seconds):
                undecided.append(gpu)
        gpus = undecided
    return falls


def last_memory_activity(
    ctx: RuleContext, gpus: Sequence[AllocatedGpu], recent: DevicePoints
) -> dict[DeviceKey, float]:
    """Return when each spinning GPU last worked, or else when its samples begin, up to a day back."""
    onsets, activity = {gpu.device.key: ctx.now for gpu in gpus}, recent
    for lookback in (*_LOOKBACKS, None):
        undecided = []
        for gpu in gpus:
            key, points = gpu.device.key, activity[gpu.device.key]
            if active := _until_last_above(points, SPIN_ACTIVITY_PERCENT):
                onsets[key] = min(onsets[key], active[-1][0])
                continue
            if points:
                onsets[key] = min(onsets[key], points[0][0])
            if (gpu.instance.pod.started_at or 0) <= onsets[key] - SPIN_SECONDS / 2:
                undecided.append(gpu)
        if lookback:
            gpus, activity = undecided, points_of(ctx, undecided, Metric.MEMORY_ACTIVITY, *lookback)
    return onsets


def _until_last_above(points: Sequence[Point], level: float) -> Sequence[Point]:
    """Return the points up to the last two in a row that are above the level. A single one may be noise."""
    for index in range(len(points) - 1, 0, -1):
        if min(points[index][1], points[index - 1][1]) > level:
            return points[: index + 1]
    return ()
