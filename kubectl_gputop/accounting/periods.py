"""What a job and each of its instances did in a period: totals from the ledger, and plots and peaks from ranges."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.accounting.time_intervals import total_seconds, union
from kubectl_gputop.analysis import timeseries
from kubectl_gputop.analysis.history import HistoryReader
from kubectl_gputop.analysis.plot_data import PLOTTED, plot_step, plotted_period
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.history import History, Point
from kubectl_gputop.model.jobs import Instance, Job, Period, Status
from kubectl_gputop.model.ledger import Hours, PodRecord, total_hours
from kubectl_gputop.model.units import HOUR
from kubectl_gputop.model.warnings import ReportWarning
from kubectl_gputop.threads import gather

InstanceKey = tuple[str, str]
"""A pod's name and uid."""


class JobPeriods(NamedTuple):
    """One period, for a whole job and for each of its pods."""

    job: Period
    by_pod: dict[InstanceKey, Period]
    deleted: tuple[Instance, ...] = ()
    """The instances that only the ledger knows."""
    warnings: tuple[ReportWarning, ...] = ()


class _Run(NamedTuple):
    """The part of the period in which one instance ran."""

    instance: Instance
    start: float
    end: float
    points: Mapping[Metric, list[list[Point]]] = {}
    """For each metric, those of each device."""
    hours: Hours = Hours()
    devices: int = 1
    model: str | None = None


def job_periods(
    snapshot: Snapshot,
    history: History,
    job: Job,
    seconds: float,
    records: Mapping[InstanceKey, PodRecord] | None = None,
) -> JobPeriods:
    """Sum up the job's last `seconds`. Without the ledger's records, the totals are estimated from the plots."""
    # A source that has a ledger has a past even if no GPU reports now, as when all have been scaled away.
    reach = snapshot.metrics.history_seconds if records is None else math.inf
    if not reach:
        raise GputopError(f"history needs Prometheus, and the source is {snapshot.metrics.source}.")
    if not (runs := _runs(job, snapshot.now - seconds, snapshot.now)):
        return JobPeriods(Period(seconds=seconds, gpu_hours=0 if job.instances else None, coverage_percent=0), {})
    end = max(run.end for run in runs)
    # A source that was not there all along is plotted from its first sample.
    start = min(end - 1, max(min(run.start for run in runs), snapshot.now - reach))
    step = plot_step(end - start, is_detailed=len(runs) <= 8)
    runs = [run._replace(model=snapshot.model_of(run.instance)) for run in runs]
    runs = _with_points(runs, HistoryReader(history, snapshot), start, end, step)
    runs = [_with_hours(run, (records or {}).get(instance_key(run.instance)), step) for run in runs]
    by_pod = {instance_key(run.instance): _summarize([run], seconds, start, end, step) for run in runs}
    return JobPeriods(_summarize(runs, seconds, start, end, step), by_pod)


def with_periods(job: Job, periods: JobPeriods) -> Job:
    existing = [instance for instance in job.instances if not is_deleted(instance)]
    instances = tuple(
        replace(instance, history=periods.by_pod.get(instance_key(instance)))
        for instance in (*existing, *periods.deleted)
    )
    return replace(job, history=periods.job, instances=instances)


def instance_key(instance: Instance) -> InstanceKey:
    return instance.pod.name, instance.pod.uid


def is_deleted(instance: Instance) -> bool:
    return instance.pod.status == Status.DELETED


def _runs(job: Job, start: float, now: float) -> list[_Run]:
    runs = (
        _Run(instance, max(instance.pod.started_at, start), instance.pod.ended_at or now)
        for instance in job.instances
        if instance.requested and instance.pod.started_at
    )
    return [run for run in runs if run.start < run.end]


def _with_points(runs: list[_Run], reader: HistoryReader, start: float, end: float, step: float) -> list[_Run]:
    pods, length = [run.instance.pod for run in runs], math.ceil((end - start) / step) * step
    try:
        by_metric = gather(
            lambda metric: reader.of_each_pod(pods, metric, length, step, PLOTTED[metric], end), [*PLOTTED]
        )
        answers = dict(zip(PLOTTED, by_metric, strict=True))
    except GputopError as error:
        raise GputopError(f"the history is unknown: {error}") from error
    return [
        run._replace(points={metric: list(answers[metric][position].values()) for metric in PLOTTED})
        for position, run in enumerate(runs)
    ]


def _with_hours(run: _Run, record: PodRecord | None, step: float) -> _Run:
    """Take a run's totals from its record. The ledger has no duty for shares, so theirs comes from the points."""
    requested, length, duty = run.instance.requested, run.end - run.start, run.points[Metric.DUTY]
    # The ledger knows series by a pod's name alone. The plots leave out those that are of another cluster's pod.
    if record and (duty or length < 2 * step or is_deleted(run.instance)):
        hours, devices = record.hours, record.gpus
    else:
        hours = Hours(held=requested.gpus * length / HOUR, shares=requested.shares * length / HOUR)
        devices = requested.gpus
    if duty and (hours.shares or not hours.sampled):
        sampled, duty_hours = _integrate(duty, run, step)
        hours, devices = replace(hours, sampled=sampled, busy=duty_hours / 100), max(devices, len(duty))
    # A shared card's power is that of everyone on it.
    if hours.energy_kwh is None and run.points[Metric.POWER] and (hours.held or not hours.shares):
        hours = replace(hours, energy_kwh=_integrate(run.points[Metric.POWER], run, step)[1] / 1000)
    return run._replace(hours=hours, devices=max(devices, 1))


def _integrate(devices: Sequence[list[Point]], run: _Run, step: float) -> tuple[float, float]:
    """Return the device-hours that the points cover, and those hours weighted by the points' values."""
    hours = [timeseries.covered_seconds(points, step, run.start, run.end) / HOUR for points in devices]
    means = [fmean(value for _, value in points) for points in devices]
    return sum(hours), sum(length * mean for length, mean in zip(hours, means, strict=True))


def _usual_devices(runs: Sequence[_Run]) -> float:
    """Return how many devices the job has at a time. A pod and its replacement count as one."""
    running_seconds = total_seconds(union((run.start, run.end) for run in runs))
    mean = sum(run.devices * (run.end - run.start) for run in runs) / running_seconds
    return max(mean, sum(run.devices for run in runs if not is_deleted(run.instance)))


def _mean(points: Sequence[Point]) -> float | None:
    return fmean(value for _, value in points) if points else None


def _summarize(runs: Sequence[_Run], seconds: float, start: float, end: float, step: float) -> Period:
    points = {metric: [device for run in runs for device in run.points[metric]] for metric in PLOTTED}
    _, tensor, memory, power = ([point for device in points[metric] for point in device] for metric in PLOTTED)
    devices = [device for run in runs for device in run.instance.devices]
    hours = total_hours(run.hours for run in runs)
    return replace(
        plotted_period(points, start, end, step, devices, runs[0].model),
        seconds=seconds,
        mean_duty_percent=hours.mean_duty_percent,
        mean_tensor_percent=_mean(tensor),
        peak_memory_used_bytes=int(max(used for _, used in memory)) if memory else None,
        gpu_hours=hours.held,
        held_seconds=max(run.end for run in runs) - min(run.start for run in runs),
        coverage_percent=min(100.0, 100 * hours.sampled * HOUR / seconds / _usual_devices(runs)),
        sampled_percent=replace(hours, held=hours.held + hours.shares).sampled_percent,
        mean_power_watts=_mean(power),
        energy_kwh=hours.energy_kwh,
    )
