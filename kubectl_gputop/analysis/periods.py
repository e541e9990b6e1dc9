"""`--since`: what a job and each of its instances did over a stretch of time."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.analysis.history import HistoryReader
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.analysis.timeseries import (
    FINE_STEP_SECONDS,
    bridge_gaps,
    bucket_means,
    covered_seconds,
    longest_silence,
)
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.history import Aggregation, History, Point
from kubectl_gputop.model.jobs import Instance, Job, Period
from kubectl_gputop.model.units import HOUR

_PLOT_POINTS = 120


class JobPeriods(NamedTuple):
    """One stretch of time, for a whole job and for each of its pods by name."""

    job: Period
    by_pod: dict[str, Period]


class _Run(NamedTuple):
    """The part of the period in which one instance ran. The last three have a list of points for each device."""

    instance: Instance
    start: float
    end: float
    duty: Sequence[list[Point]] = ()
    tensor: Sequence[list[Point]] = ()
    memory: Sequence[list[Point]] = ()

    @property
    def devices(self) -> int:
        return max(len(self.duty), self.instance.requested.gpus, 1)


def job_periods(snapshot: Snapshot, history: History, job: Job, seconds: float) -> JobPeriods:
    now, metrics = snapshot.now, snapshot.metrics
    if not metrics.history_seconds:
        raise GputopError(f"history needs Prometheus, and the source is {metrics.source}.")
    runs = [
        _Run(instance, max(instance.pod.started_at, now - seconds), instance.pod.ended_at or now)
        for instance in job.instances
        if instance.requested and instance.pod.started_at
    ]
    if not (runs := [run for run in runs if run.start < run.end]):
        return JobPeriods(Period(seconds=seconds, gpu_hours=0 if job.instances else None, coverage_percent=0), {})
    end = max(run.end for run in runs)
    # A source that was not there all along is plotted from its first sample.
    start = min(end - 1, max(min(run.start for run in runs), now - metrics.history_seconds))
    finest = FINE_STEP_SECONDS if end - start > 1200 else 5
    step = max(finest, (end - start) // (_PLOT_POINTS * (2 if len(runs) <= 8 else 1)))
    try:
        runs = _with_points(runs, HistoryReader(history, snapshot), start, end, step)
    except GputopError as error:
        raise GputopError(f"the history is unknown: {error}") from error
    by_pod = {run.instance.pod.name: _summarize([run], seconds, start, end, step) for run in runs}
    return JobPeriods(_summarize(runs, seconds, start, end, step), by_pod)


def with_periods(job: Job, periods: JobPeriods) -> Job:
    instances = tuple(replace(instance, history=periods.by_pod.get(instance.pod.name)) for instance in job.instances)
    return replace(job, history=periods.job, instances=instances)


def _with_points(runs: list[_Run], reader: HistoryReader, start: float, end: float, step: float) -> list[_Run]:
    def fetch(metric: Metric, aggregation: Aggregation) -> list[list[list[Point]]]:
        length = math.ceil((end - start) / step) * step
        by_pod = reader.of_pods((run.instance.pod for run in runs), metric, length, step, aggregation, end)
        return [list(by_pod[run.instance.pod.key].values()) for run in runs]

    fetched = zip(
        runs,
        fetch(Metric.DUTY, Aggregation.MEAN),
        fetch(Metric.TENSOR, Aggregation.MEAN),
        fetch(Metric.MEMORY_USED, Aggregation.MAX),
        strict=True,
    )
    return [run._replace(duty=duty, tensor=tensor, memory=memory) for run, duty, tensor, memory in fetched]


def _summarize(runs: Sequence[_Run], seconds: float, start: float, end: float, step: float) -> Period:
    buckets = max(1, min(_PLOT_POINTS, int((end - start) // step)))

    silence = max((longest_silence(points, step) for run in runs for points in run.duty[:1]), default=0)

    def plot(points: Iterable[Point]) -> tuple[float | None, ...]:
        return bridge_gaps(bucket_means(points, start, end, buckets), int((silence - 2) * buckets / (end - start)))

    duty = [point for run in runs for points in run.duty for point in points]
    tensor = [value for run in runs for points in run.tensor for _, value in points]
    memory = [point for run in runs for points in run.memory for point in points]
    size = max((device.memory_total_bytes or 0 for run in runs for device in run.instance.devices), default=0)
    covered = sum(covered_seconds(points, step, run.start, run.end) for run in runs for points in run.duty)
    return Period(
        seconds=seconds,
        start=start,
        end=end,
        duty_percent=plot(duty),
        memory_percent=plot((time, 100 * used / size) for time, used in memory) if size else (),
        mean_duty_percent=fmean(value for _, value in duty) if duty else None,
        mean_tensor_percent=fmean(tensor) if tensor else None,
        peak_memory_used_bytes=int(max(used for _, used in memory)) if memory else None,
        gpu_hours=sum(run.instance.requested.gpus * (run.end - run.start) for run in runs) / HOUR,
        held_seconds=max(run.end for run in runs) - min(run.start for run in runs),
        coverage_percent=100 * covered / seconds / sum(run.devices for run in runs),
    )
