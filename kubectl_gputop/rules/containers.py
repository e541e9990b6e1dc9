"""`job-cpu-starved` and `job-memory-growing`: a job that its containers' limits hold back, or will kill."""

from collections.abc import Iterator, Sequence
from statistics import fmean, linear_regression

from kubectl_gputop.analysis.containers import PodPoints, read_pod_points
from kubectl_gputop.model.containers import ContainerMetric, HostUse
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.findings import Severity
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.jobs import Instance, Job
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.model.units import HOUR, MINUTE, duration, gibibytes, number
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.rule import Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.subjects import JobWorkers, all_workers, job_finding

WINDOW_SECONDS = 30 * MINUTE
_STARVED_SECONDS = 10 * MINUTE
_LOW_DUTY_PERCENT = 80
# Throttling alone is common, and a rank that only waits for its GPU can use a whole core.
_THROTTLED_PERCENT = 50
_AT_LIMIT = 0.85
# A job fills its buffers and caches at first.
_WARM_UP_SECONDS = 10 * MINUTE
_MIN_GROWTH_SECONDS = 20 * MINUTE
_HORIZON_SECONDS = 2 * HOUR
_PARTS = 3


def _has_low_duty(workers: JobWorkers) -> bool:
    return bool(workers.gpus) and fmean(gpu.recent_duty_percent for gpu in workers.gpus) < _LOW_DUTY_PERCENT


def container_points(ctx: RuleContext) -> dict[PodKey, PodPoints]:
    """Read all of a named job's containers. A list reads only the CPU of the pods that their limit may hold back."""
    if ctx.view.selection.job_name:
        pods = [pod for job in ctx.allocated_jobs for pod in job.allocated_pods()]
        metrics, seconds = list(ContainerMetric), WINDOW_SECONDS
    else:
        slow = (workers for workers in ctx.shared(all_workers) if _has_low_duty(workers))
        instances = (instance for workers in slow for instance in workers.instances)
        pods = [entry.pod for entry in instances if any(limits.cpu_cores for limits in entry.pod.gpu_request.limits)]
        metrics, seconds = [ContainerMetric.CPU, ContainerMetric.THROTTLED], _STARVED_SECONDS
    try:
        return read_pod_points(ctx.snapshot, ctx.source, pods, metrics, seconds)
    except GputopError:  # Many stores lack these series anyway, so the rules do not apply without them.
        return {}


def _is_starved(use: HostUse) -> bool:
    is_at_limit = use.cpu_limit_cores and (use.cpu_cores or 0) >= _AT_LIMIT * use.cpu_limit_cores
    return bool(is_at_limit) and (use.throttled_percent or 0) >= _THROTTLED_PERCENT


def _judge_cpu(ctx: RuleContext) -> Iterator[Judgement]:
    by_pod = ctx.shared(container_points)
    for workers in ctx.shared(all_workers):
        uses = [
            (instance, points.use(_STARVED_SECONDS))
            for instance in workers.instances
            if (points := by_pod.get(instance.pod.key)) and ctx.has_run_for(instance, _STARVED_SECONDS)
        ]
        if workers.gpus and not _has_low_duty(workers):
            yield Fine(workers.job.path)
        elif not (workers.gpus and any(use.throttled_percent is not None for _, use in uses)):
            yield NotApplicable(workers.job.path, "it is new, has no CPU limit, or its throttling is not exported")
        elif starved := [(instance, use) for instance, use in uses if _is_starved(use)]:
            yield _starved_finding(workers, starved)
        else:
            yield Fine(workers.job.path)


def _starved_finding(workers: JobWorkers, starved: Sequence[tuple[Instance, HostUse]]) -> Judgement:
    instance, use = max(starved, key=lambda entry: entry[1].throttled_percent or 0)
    duty, cores = fmean(gpu.recent_duty_percent for gpu in workers.gpus), number(use.cpu_limit_cores or 0)
    return job_finding(
        CPU_STARVED.id,
        workers.job,
        "held at its CPU limit",
        f"probably waits for its CPU: its GPUs are at {duty:.0f}% duty, while {instance.pod.name} is held at its "
        f"limit of {cores} cores in {use.throttled_percent:.0f}% of periods. "
        "Raise resources.limits.cpu, or run fewer threads.",
        culprit=instance,
        severity=Severity.INFO,
        concerned=(instance for instance, _ in starved),
        cpuLimitCores=use.cpu_limit_cores,
        cpuThrottledPercent=round(use.throttled_percent or 0, 1),
    )


def _slope(points: Sequence[Point]) -> float:
    return linear_regression([time for time, _ in points], [value for _, value in points]).slope


def _steady_growth(points: Sequence[Point]) -> float:
    """Return the bytes a second, or 0 unless each part grows at half of that rate or more. One step is no trend."""
    last, rate = len(points) - 1, _slope(points)
    parts = (points[part * last // _PARTS : (part + 1) * last // _PARTS + 1] for part in range(_PARTS))
    return rate if rate > 0 and all(_slope(part) >= rate / 2 for part in parts) else 0


def _judge_memory(ctx: RuleContext) -> Iterator[Judgement]:
    if not ctx.view.selection.job_name:
        raise NotApplicableError("it is judged only for a named job")
    for job in ctx.allocated_jobs:
        yield _judge_growth(ctx, job)


def _judge_growth(ctx: RuleContext, job: Job) -> Judgement:
    by_pod, deadlines = ctx.shared(container_points), []
    parts = (
        (instance, part) for instance in job.instances if (pod := by_pod.get(instance.pod.key)) for part in pod.parts
    )
    for instance, part in parts:
        if not (limit := part.limits.memory_bytes):
            continue
        start = (instance.pod.running_since or ctx.now) + _WARM_UP_SECONDS
        points = [point for point in part.points(ContainerMetric.RSS) if point[0] >= start]
        if len(points) > 2 * _PARTS and points[-1][0] - points[0][0] >= _MIN_GROWTH_SECONDS:
            rate, used = _steady_growth(points), points[-1][1]
            seconds = max(0, limit - used) / rate if rate else float("inf")
            deadlines.append((seconds, instance, rate, used, limit))
    if not deadlines:
        return NotApplicable(job.path, "it is new, has no memory limit, or its memory is not exported")
    seconds, instance, rate, used, limit = min(deadlines, key=lambda deadline: deadline[0])
    if seconds > _HORIZON_SECONDS:
        return Fine(job.path)
    return job_finding(
        MEMORY_GROWING.id,
        job,
        f"out of memory in {duration(seconds)}",
        f"may be killed in about {duration(seconds)}: {instance.pod.name} uses {gibibytes(used)} of its "
        f"{gibibytes(limit)} of host memory, and grows by {gibibytes(rate * HOUR)} an hour. "
        "Save a checkpoint, and find the leak or raise resources.limits.memory.",
        culprit=instance,
        remainingSeconds=round(seconds),
        hostMemoryLimitBytes=round(limit),
    )


CPU_STARVED: Rule = Rule(
    id="job-cpu-starved",
    judge=_judge_cpu,
    samples=SampleUse.REQUIRED,
    needs=MetricNeeds(recent_duty=True),
    reads_history=True,
    advisory=True,
)
MEMORY_GROWING: Rule = Rule(
    id="job-memory-growing", judge=_judge_memory, samples=SampleUse.OPTIONAL, reads_history=True
)
