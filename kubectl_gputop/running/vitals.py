"""Sums up the last half hour of a job's GPUs and containers."""

from collections.abc import Iterable, Sequence
from itertools import product
from statistics import fmean, median

from msgspec.structs import replace

from kubectl_gputop.analysis.containers import nearest_to_limits
from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, point_interval, works_in_bursts
from kubectl_gputop.model.devices import IDLE_PERCENT, RECENT_SECONDS, Metric
from kubectl_gputop.model.gpu_models import gpu_model
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.vitals import STILL_SECONDS, Vitals
from kubectl_gputop.rules.containers import WINDOW_SECONDS, container_points
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.spinning import is_spin, shows_work
from kubectl_gputop.rules.subjects import AllocatedGpu, allocated_gpus, points_of_each, running_workers

_METRICS = (Metric.DUTY, Metric.MEMORY_ACTIVITY, Metric.POWER, Metric.TENSOR, Metric.MEMORY_USED)


def latest_vitals(ctx: RuleContext, job: Job) -> Vitals:
    """Return what the latest samples alone tell."""
    gpus = list(allocated_gpus(running_workers(job).instances))
    devices, by_pod = [gpu.device for gpu in gpus], ctx.shared(container_points)
    fullest = max(devices, key=lambda device: device.memory_used_bytes or 0, default=None)
    return Vitals(
        window_seconds=0,
        gpus=len(gpus),
        mean_duty_percent=_mean(device.duty_percent for device in devices),
        power_watts=_mean(device.power_watts for device in devices),
        power_limit_watts=_mean(gpu_model(device.model).rated_watts for device in devices),
        peak_memory_bytes=fullest.memory_used_bytes if fullest else None,
        memory_total_bytes=fullest.memory_total_bytes if fullest else None,
        host=nearest_to_limits([points.use(WINDOW_SECONDS) for points in by_pod.values()]),
        restarts=sum(instance.pod.restarts for instance in job.instances),
    )


def read_vitals(ctx: RuleContext, job: Job) -> Vitals:
    gpus = list(allocated_gpus(running_workers(job).instances))
    duty, activity, power, tensor, memory = points_of_each(ctx, gpus, _METRICS, WINDOW_SECONDS)
    latest = latest_vitals(ctx, job)
    for gpu, by_device in product(gpus, (duty, power, tensor, memory)):
        if (pod := gpu.instance.pod).restarts:  # An earlier run says nothing about this one.
            by_device[gpu.device.key] = [
                point for point in by_device[gpu.device.key] if point[0] > (pod.running_since or 0)
            ]
    if not (sampled := [gpu for gpu in gpus if duty[gpu.device.key]]):
        return latest
    duties = [[value for _, value in duty[gpu.device.key]] for gpu in sampled]
    # A lone GPU has no collective to wait in, and a small model looks the same.
    spins = [_spin_times(gpu, duty, activity, power) if len(gpus) > 1 else set() for gpu in sampled]
    working = [
        [time for time, percent in duty[gpu.device.key] if percent > IDLE_PERCENT and time not in spun]
        for gpu, spun in zip(sampled, spins, strict=True)
    ]
    all_points = [point for points in duty.values() for point in points]
    series = [duty[gpu.device.key] for gpu in sampled]
    stills = [
        _sampled_after(points, max(times, default=0), ctx.now) for points, times in zip(series, working, strict=True)
    ]
    seconds = min(_sampled_after(points, 0, ctx.now) for points in series) if len(sampled) == len(gpus) else 0
    return replace(
        _with_memory(latest, gpus, memory),
        window_seconds=min(WINDOW_SECONDS, round(seconds)),
        mean_duty_percent=fmean(map(fmean, duties)),
        stalled_percent=100 - 100 * sum(map(len, working)) / sum(map(len, duties)),
        recent_duty_percent=_mean(percent for time, percent in all_points if time > ctx.now - RECENT_SECONDS),
        earlier_duty_percent=_mean(percent for time, percent in all_points if time <= ctx.now - RECENT_SECONDS),
        in_bursts=2 * sum(works_in_bursts(values, IDLE_PERCENT) for values in duties) >= len(duties),
        unused_gpus=sum(not of_gpu for of_gpu in working),
        still_seconds=min(stills),
        stopped_gpus=sum(still >= STILL_SECONDS for still in stills),
        is_spinning=any(points[-1][0] in spun for points, spun in zip(series, spins, strict=True)),
        tensor_percent=_mean(value for points in tensor.values() for _, value in points),
        power_watts=_mean(value for points in power.values() for _, value in points),
    )


def _sampled_after(points: Sequence[Point], time: float, now: float) -> float:
    """Return the seconds that the points after this time stand for. A gap counts for nothing."""
    later = [point for point in points if point[0] > time]
    return min(len(later) * point_interval(points, FINE_STEP_SECONDS), now - time)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _spin_times(gpu: AllocatedGpu, duty: DevicePoints, activity: DevicePoints, power: DevicePoints) -> set[float]:
    percents, watts = dict(activity[gpu.device.key]), dict(power[gpu.device.key])
    return {
        time
        for time, percent in duty[gpu.device.key]
        if is_spin(percent, percents.get(time)) and not shows_work(gpu, watts=watts.get(time))
    }


def _with_memory(vitals: Vitals, gpus: Sequence[AllocatedGpu], memory: DevicePoints) -> Vitals:
    def peak(points: Sequence[Point]) -> float:
        return max((value for _, value in points), default=0)

    device = max((gpu.device for gpu in gpus), key=lambda device: peak(memory[device.key]))
    if not (values := [value for _, value in memory[device.key]]):
        return vitals
    third = len(values) // 3
    return replace(
        vitals,
        peak_memory_bytes=max(values),
        memory_total_bytes=device.memory_total_bytes,
        memory_change_bytes=median(values[-third:]) - median(values[:third]) if third else None,
    )
