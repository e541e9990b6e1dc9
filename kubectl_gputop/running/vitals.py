"""Sums up the last half hour of a job's GPUs and containers."""

from collections.abc import Iterable, Sequence
from statistics import fmean, median

from msgspec.structs import replace

from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, covered_seconds, works_in_bursts
from kubectl_gputop.model.containers import HostUse
from kubectl_gputop.model.devices import IDLE_PERCENT, RECENT_SECONDS, Metric
from kubectl_gputop.model.gpu_models import gpu_model
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.vitals import Vitals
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
        host=_nearest_to_limits([points.use(WINDOW_SECONDS) for points in by_pod.values()]),
        restarts=sum(instance.pod.restarts for instance in job.instances),
    )


def read_vitals(ctx: RuleContext, job: Job) -> Vitals:
    gpus = list(allocated_gpus(running_workers(job).instances))
    duty, activity, power, tensor, memory = points_of_each(ctx, gpus, _METRICS, WINDOW_SECONDS)
    latest = latest_vitals(ctx, job)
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
    times = sorted({time for time, _ in all_points})
    seconds = covered_seconds([(time, 0) for time in times], FINE_STEP_SECONDS, times[0] - FINE_STEP_SECONDS, ctx.now)
    last_work = max((time for of_gpu in working for time in of_gpu), default=None)
    return replace(
        _with_memory(latest, gpus, memory),
        window_seconds=min(WINDOW_SECONDS, round(seconds)),
        mean_duty_percent=fmean(map(fmean, duties)),
        stalled_percent=100 - 100 * sum(map(len, working)) / sum(map(len, duties)),
        recent_duty_percent=_mean(percent for time, percent in all_points if time > ctx.now - RECENT_SECONDS),
        earlier_duty_percent=_mean(percent for time, percent in all_points if time <= ctx.now - RECENT_SECONDS),
        in_bursts=2 * sum(works_in_bursts(values, IDLE_PERCENT) for values in duties) >= len(duties),
        unused_gpus=sum(not of_gpu for of_gpu in working),
        still_seconds=seconds if last_work is None else times[-1] - last_work,
        is_spinning=any(times[-1] in spun for spun in spins),
        tensor_percent=_mean(value for points in tensor.values() for _, value in points),
        power_watts=_mean(value for points in power.values() for _, value in points),
    )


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


def _nearest_to_limits(uses: Sequence[HostUse]) -> HostUse:
    def nearness(used: float | None, limit: float | None) -> tuple[float, float]:
        return (used or 0) / limit if limit else 0, -1 if used is None else used

    cpu = max(uses, key=lambda use: nearness(use.cpu_cores, use.cpu_limit_cores), default=HostUse())
    memory = max(uses, key=lambda use: nearness(use.memory_bytes, use.memory_limit_bytes), default=HostUse())
    return replace(cpu, memory_bytes=memory.memory_bytes, memory_limit_bytes=memory.memory_limit_bytes)
