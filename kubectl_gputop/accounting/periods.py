"""`--since`: what a job and each of its instances did over a stretch of time."""

import math
from collections import Counter, defaultdict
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
from kubectl_gputop.model.history import Aggregation, History, HistoryQuery, Point, TimeSeries
from kubectl_gputop.model.jobs import Instance, Job, Period
from kubectl_gputop.model.units import HOUR
from kubectl_gputop.model.warnings import ReportWarning

_PLOT_POINTS = 120


class JobPeriods(NamedTuple):
    """One stretch of time, for a whole job and for each of its pods by name and uid."""

    job: Period
    by_pod: dict[tuple[str, str], Period]
    deleted: tuple[Instance, ...] = ()
    """The instances to add to a job that has only the pods that exist."""
    warnings: tuple[ReportWarning, ...] = ()


class _Run(NamedTuple):
    """The part of the period in which one instance ran. The last four have a list of points for each device."""

    instance: Instance
    start: float
    end: float
    duty: Sequence[list[Point]] = ()
    tensor: Sequence[list[Point]] = ()
    memory: Sequence[list[Point]] = ()
    power: Sequence[list[Point]] = ()

    @property
    def gpu_hours(self) -> float:
        if recorded := self.instance.recorded_hours:
            return recorded.held
        return self.instance.requested.gpus * (self.end - self.start) / HOUR

    @property
    def devices(self) -> int:
        return max(len(self.duty), round(self.gpu_hours * HOUR / (self.end - self.start)), 1)

    @property
    def has_only_shares(self) -> bool:
        return not self.gpu_hours and bool((self.instance.recorded_hours or self.instance.requested).shares)


class _FirstAnswers:
    """A History that asks once for each metric, so the first query must name every pod."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._answers: dict[Metric, list[TimeSeries]] = {}

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        if query.metric not in self._answers:
            self._answers[query.metric] = self._history.history(query)
        return self._answers[query.metric]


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
        runs = _with_points(runs, HistoryReader(_FirstAnswers(history), snapshot), start, end, step)
    except GputopError as error:
        raise GputopError(f"the history is unknown: {error}") from error
    by_pod = {_key(run.instance): _summarize([run], seconds, start, end, step) for run in runs}
    return JobPeriods(_summarize(runs, seconds, start, end, step), by_pod)


def with_periods(job: Job, periods: JobPeriods) -> Job:
    instances = tuple(
        replace(instance, history=periods.by_pod.get(_key(instance))) for instance in (*job.instances, *periods.deleted)
    )
    return replace(job, history=periods.job, instances=instances)


def _key(instance: Instance) -> tuple[str, str]:
    return instance.pod.name, instance.pod.uid


def _generations(runs: Iterable[_Run]) -> Iterable[list[_Run]]:
    """Splits the runs into groups in which no pod name repeats. The first group has every name."""
    generations: dict[int, list[_Run]] = defaultdict(list)
    namesakes: Counter[str] = Counter()
    for run in runs:
        generations[namesakes[run.instance.pod.name]].append(run)
        namesakes[run.instance.pod.name] += 1
    return generations.values()


def _with_points(runs: list[_Run], reader: HistoryReader, start: float, end: float, step: float) -> list[_Run]:
    length = math.ceil((end - start) / step) * step

    def fetch(group: list[_Run], metric: Metric, aggregation: Aggregation) -> list[list[list[Point]]]:
        by_pod = reader.of_pods((run.instance.pod for run in group), metric, length, step, aggregation, end)
        return [list(by_pod[run.instance.pod.key].values()) for run in group]

    return [
        run._replace(duty=duty, tensor=tensor, memory=memory, power=power)
        for group in _generations(runs)
        for run, duty, tensor, memory, power in zip(
            group,
            fetch(group, Metric.DUTY, Aggregation.MEAN),
            fetch(group, Metric.TENSOR, Aggregation.MEAN),
            fetch(group, Metric.MEMORY_USED, Aggregation.MAX),
            fetch(group, Metric.POWER, Aggregation.MEAN),
            strict=True,
        )
    ]


def _usual_devices(runs: Sequence[_Run]) -> float:
    """How many devices the job has at a time. A pod and its replacement count as one."""
    running, reached = 0.0, 0.0
    for run in sorted(runs, key=lambda run: run.start):
        running += max(0, run.end - max(run.start, reached))
        reached = max(reached, run.end)
    mean = sum(run.devices * (run.end - run.start) for run in runs) / running
    return max(mean, sum(run.devices for run in runs if not run.instance.recorded_hours))


def _energy_kwh(runs: Sequence[_Run], step: float) -> float | None:
    """Shares are left out, since a card's power is that of everyone on it."""
    energies = []
    for run in runs:
        if (recorded := run.instance.recorded_hours) and recorded.energy_kwh is not None:
            energies.append(recorded.energy_kwh)
        elif not run.has_only_shares:
            energies += [
                fmean(watts for _, watts in points) * covered_seconds(points, step, run.start, run.end) / HOUR / 1000
                for points in run.power
            ]
    return sum(energies) if energies else None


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
    power = [point for run in runs for points in run.power for point in points]
    # A deleted pod that lived for less than a step has no point, but the ledger knows its duty.
    brief = [hours for run in runs if not run.duty and (hours := run.instance.recorded_hours)]
    brief_seconds = HOUR * sum(hours.sampled for hours in brief)
    duty_seconds = step * len(duty) + brief_seconds
    duty_sum = step * sum(value for _, value in duty) + 100 * HOUR * sum(hours.busy for hours in brief)
    return Period(
        seconds=seconds,
        start=start,
        end=end,
        duty_percent=plot(duty),
        memory_percent=plot((time, 100 * used / size) for time, used in memory) if size else (),
        power_watts=plot(power) if power else (),
        mean_duty_percent=duty_sum / duty_seconds if duty_seconds else None,
        mean_tensor_percent=fmean(tensor) if tensor else None,
        peak_memory_used_bytes=int(max(used for _, used in memory)) if memory else None,
        gpu_hours=sum(run.gpu_hours for run in runs),
        held_seconds=max(run.end for run in runs) - min(run.start for run in runs),
        coverage_percent=min(100.0, 100 * (covered + brief_seconds) / seconds / _usual_devices(runs)),
        mean_power_watts=fmean(watts for _, watts in power) if power else None,
        energy_kwh=_energy_kwh(runs, step),
    )
