"""`--since`: what each instance did over a stretch of time."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.model.devices import FRESH_SECONDS, Aggregation, Metric, Point
from kubectl_gputop.model.jobs import Instance, Job, Period
from kubectl_gputop.model.units import HOUR
from kubectl_gputop.report.evidence import RuleContext
from kubectl_gputop.report.traces import FINE_STEP_SECONDS, bridged, bucket_means, covered_seconds

_PLOT_POINTS = 120
_QUERIES = ((Metric.DUTY, Aggregation.MEAN), (Metric.TENSOR, Aggregation.MEAN), (Metric.MEMORY_USED, Aggregation.MAX))


class _Record(NamedTuple):
    """One instance's part of the period. The last three have a list of points for each device."""

    instance: Instance
    start: float
    end: float
    duty: list[list[Point]]
    tensor: list[list[Point]]
    memory: list[list[Point]]

    @property
    def devices(self) -> int:
        return max(len(self.duty), self.instance.requested.gpus, 1)


def periods(ctx: RuleContext, job: Job, seconds: float) -> dict[str | None, Period]:
    """By pod name, and under None the whole job's."""
    lives = [
        (one, max(one.pod.started_at, ctx.now - seconds), one.pod.ended_at or ctx.now)
        for one in job.instances
        if one.requested and one.pod.started_at
    ]
    lives = [life for life in lives if life[1] < life[2]]
    if not lives:
        return {None: Period(seconds, gpu_hours=0 if job.instances else None, coverage_percent=0)}
    start, end = min(life[1] for life in lives), max(life[2] for life in lives)
    # A source that was not there all along is plotted from its first sample.
    start = min(end - 1, max(start, ctx.now - ctx.metrics.history_seconds))
    finest = FINE_STEP_SECONDS if end - start > 1200 else 5
    step = max(finest, (end - start) // (_PLOT_POINTS * (2 if len(lives) <= 8 else 1)))
    length = math.ceil((end - start) / step) * step
    pods = [life[0].pod for life in lives]
    traces = [ctx.pod_traces(pods, quantity, length, step, reducer, end) for quantity, reducer in _QUERIES]
    records = [_Record(*life, *(list(one.of(life[0].pod).values()) for one in traces)) for life in lives]
    buckets = max(1, min(_PLOT_POINTS, int((end - start) // step)))

    def plot(points: Iterable[Point]) -> tuple[float | None, ...]:
        return bridged(bucket_means(points, start, end, buckets), int(FRESH_SECONDS * buckets / (end - start)))

    def period(of: Sequence[_Record]) -> Period:
        duty = [point for record in of for points in record.duty for point in points]
        tensor = [value for record in of for points in record.tensor for _, value in points]
        memory = [point for record in of for points in record.memory for point in points]
        size = max((device.memory_total_bytes or 0 for r in of for device in r.instance.devices), default=0)
        covered = sum(covered_seconds(points, step, r.start, r.end) for r in of for points in r.duty)
        return Period(
            seconds,
            start,
            end,
            plot(duty),
            plot((at, 100 * used / size) for at, used in memory) if size else (),
            fmean(value for _, value in duty) if duty else None,
            fmean(tensor) if tensor else None,
            int(max(used for _, used in memory)) if memory else None,
            sum(record.instance.requested.gpus * (record.end - record.start) for record in of) / HOUR,
            max(record.end for record in of) - min(record.start for record in of),
            100 * covered / seconds / sum(record.devices for record in of),
        )

    return {None: period(records), **{record.instance.pod.name: period([record]) for record in records}}


def with_periods(job: Job, found: dict[str | None, Period]) -> Job:
    instances = tuple(replace(one, history=found.get(one.pod.name)) for one in job.instances)
    return replace(job, history=found.get(None), instances=instances)
