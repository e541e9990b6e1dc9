"""Which jobs' GPUs are idle, and since when."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, window
from kubectl_gputop.analysis.usage import summarize
from kubectl_gputop.model.devices import Device, DeviceKey, Metric
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.history import Aggregation, Point
from kubectl_gputop.model.jobs import Idleness, Job
from kubectl_gputop.model.samples import FRESH_SECONDS, MetricNeeds
from kubectl_gputop.model.units import DAY, HOUR, MINUTE, duration, gibibytes, join_truncated, pluralize
from kubectl_gputop.rules.context import NotApplicableError, RuleContext, RuleOptions
from kubectl_gputop.rules.rule import Rule, SampleUse
from kubectl_gputop.rules.subjects import AllocatedGpu, allocated_gpus, job_finding, workers

_QUIET_SHARE = 0.95
_RECENT_WORK_SECONDS = 30 * MINUTE
# Length and step. A week of every GPU is more than Prometheus will load, so each is asked only for what is left open.
_LOOKBACKS = ((2 * HOUR, 2 * MINUTE), (DAY, 10 * MINUTE), (7 * DAY, 30 * MINUTE))
_BRIDGED_GAP_SECONDS = 10 * MINUTE


class _Idle(NamedTuple):
    job: Job
    gpus: list[AllocatedGpu]
    wholly: bool


class _Since(NamedTuple):
    time: float
    exact: bool


def _may_be_idle(device: Device, options: RuleOptions) -> bool:
    if device.duty_percent is None or device.duty_percent > options.idle_below_percent:
        return False
    if device.recent_duty_percent is None or options.idle_seconds < 10 * MINUTE:
        return True
    # The ten-minute mean, had all the busy samples that the rule allows fallen into it. Above 100 it is garbage.
    most = options.idle_below_percent + 100 * (1 - _QUIET_SHARE) * options.idle_seconds / (10 * MINUTE)
    return not most + 5 < device.recent_duty_percent <= 100


def _verdict(job: Job, quiet: list[AllocatedGpu], options: RuleOptions) -> _Idle | None:
    if not quiet:
        return None
    keys = {gpu.device.key for gpu in quiet}
    if len(keys) == job.usage.expected:
        return _Idle(job, quiet, wholly=True)
    computing = [one for one in workers(job) if one.allocated]
    names = {one.pod.name for one in computing}
    own = [gpu for gpu in quiet if gpu.instance.pod.name in names and not gpu.device.shared]
    working = any(
        max(gpu.device.duty_percent or 0, gpu.device.recent_duty_percent or 0) > options.idle_below_percent
        for gpu in allocated_gpus(computing)
        if gpu.device.key not in keys
    )
    enough = own and 2 * len(own) >= sum(one.usage.expected for one in computing)
    return _Idle(job, own, wholly=False) if enough and working else None


def _find_idle(ctx: RuleContext) -> tuple[list[_Idle], list[Job]]:
    """The idle jobs, and those that look idle now but have too few samples to say."""
    options, seconds = ctx.options, ctx.options.idle_seconds
    ctx.require_history(seconds)
    suspects = []
    for job in ctx.jobs:
        old = (one for one in job.instances if one.devices and ctx.has_run_for(one, seconds))
        if suspect := _verdict(job, [one for one in allocated_gpus(old) if _may_be_idle(one.device, options)], options):
            suspects.append(suspect)
    step = max(min(FINE_STEP_SECONDS, seconds // 4 or 1), seconds // 240)
    traces = ctx.history.of_pods((gpu.instance.pod for one in suspects for gpu in one.gpus), Metric.DUTY, seconds, step)
    idle, unsure = [], []
    for job, gpus, _ in suspects:
        points = {key: its for one in job.instances for key, its in traces.get(one.pod.key, {}).items()}
        windows = [window(points.get(gpu.device.key, ()), step, ctx.now, seconds) for gpu in gpus]
        quiet = [
            gpu
            for gpu, values in zip(gpus, windows, strict=True)
            if values and sum(value <= options.idle_below_percent for value in values) >= _QUIET_SHARE * len(values)
        ]
        if found := _verdict(job, quiet, options):
            idle.append(found)
        elif None in windows:
            unsure.append(job)
    return idle, unsure


def _walk_back(points: Sequence[Point], step: float, since: float, started: float, below: float) -> _Since:
    """Extends a stretch of idleness into the past, as far as the points go without a gap."""
    longest = max(2 * step, _BRIDGED_GAP_SECONDS) + 1
    for moment, value in reversed(points):
        if moment - step >= since:
            continue
        if since - moment > longest:
            break
        if value > below:
            return _Since(min(moment, since), True)
        since = moment - step
    return _Since(started, True) if since - started <= step + FRESH_SECONDS else _Since(since, False)


def _date(ctx: RuleContext, idle: Sequence[_Idle], lookbacks: int) -> dict[DeviceKey, _Since]:
    dates = {gpu.device.key: _Since(ctx.now, False) for one in idle for gpu in one.gpus}
    unresolved = [gpu for one in idle for gpu in one.gpus]
    for seconds, step in _LOOKBACKS[:lookbacks]:
        pods = {gpu.instance.pod.key: gpu.instance.pod for gpu in unresolved}
        traces = ctx.history.of_pods(pods.values(), Metric.DUTY, seconds, step, Aggregation.SUSTAINED)
        points = {key: traces[pod.key] for key, pod in pods.items()}
        for instance, device in unresolved:
            pod = instance.pod
            own, since = points[pod.key].get(device.key, ()), dates[device.key].time
            date = _walk_back(own, step, since, pod.started_at or 0, ctx.options.idle_below_percent)
            if not date.exact and date.time > ctx.now - seconds + 1:  # The samples begin somewhere in that step.
                date = _Since(min(since, date.time + step), False)
            dates[device.key] = date
        edge = ctx.now - seconds + 3 * step
        unresolved = [one for one in unresolved if not (its := dates[one.device.key]).exact and its.time <= edge]
    # The window itself has been judged already, gaps and all.
    judged = ctx.now - ctx.options.idle_seconds
    return {key: date if date.exact else _Since(min(date.time, judged), False) for key, date in dates.items()}


def _measure(idle: _Idle, dates: dict[DeviceKey, _Since], now: float) -> Idleness:
    own = {gpu.device.key: gpu for gpu in idle.gpus}
    latest = max(dates[key] for key in own)
    whole = [key for key, gpu in own.items() if gpu.instance.allocated.gpus]
    return Idleness(
        gpus=len(whole),
        shares=len(own) - len(whole),
        seconds=round(now - latest.time),
        gpu_hours=sum(now - dates[key].time for key in whole) / HOUR,
        at_least=not latest.exact,
        memory_used_bytes=summarize(gpu.device for gpu in idle.gpus).memory_used_bytes,
    )


def _finding(idle: _Idle, measured: Idleness, ctx: RuleContext) -> Finding:
    job, first, options = idle.job, idle.gpus[0], ctx.options
    length = (">" if measured.at_least else "") + duration(measured.seconds)
    idle_count, memory = measured.gpus + measured.shares, measured.memory_used_bytes
    holding = f", holding {gibibytes(memory)}" if memory else ""
    level = f"at or below {options.idle_below_percent:g}% for {length}{holding}"
    if idle.wholly:
        rule_id, note = IDLE.id, f"idle {length}"
        message = f"is idle: {pluralize(idle_count, 'GPU')} {level}. Look at {first}."
    else:
        rule_id, note = PARTLY_IDLE.id, f"{idle_count} of {job.usage.expected} GPUs idle {length}"
        message = f"uses only some of its GPUs: {idle_count} of {job.usage.expected} {level}. Look at {first}."
    return job_finding(
        rule_id,
        job,
        note,
        message,
        ctx.now - measured.seconds,
        first,
        concerned=(gpu.instance for gpu in idle.gpus),
        idleGpus=idle_count,
        idleSeconds=measured.seconds,
        atLeast=measured.at_least,
        belowPercent=options.idle_below_percent,
        devices=[gpu.evidence() for gpu in idle.gpus],
    )


class IdleJob(NamedTuple):
    """A job that is wholly or partly idle."""

    job: Job
    idleness: Idleness
    finding: Finding


def find_idle_jobs(ctx: RuleContext, trace_back_for_days: bool = False) -> tuple[list[IdleJob], list[Job]]:
    """Returns the idle jobs, and those that look idle now but have too few samples to say."""
    idle, undecided = _find_idle(ctx)
    dates = _date(ctx, idle, len(_LOOKBACKS) if trace_back_for_days else 1)
    measured = ((entry, _measure(entry, dates, ctx.now)) for entry in idle)
    return [
        IdleJob(entry.job, idleness, _finding(entry, idleness, ctx))
        for entry, idleness in measured
        # The busy samples that a long window allows may be an hour of work that has only just paused.
        if not ctx.options.idle_seconds > _RECENT_WORK_SECONDS > idleness.seconds
    ], undecided


def _judge(ctx: RuleContext, wholly: bool) -> Iterator[Finding]:
    idle, undecided = ctx.shared(find_idle_jobs)
    yield from (entry.finding for entry in idle if (entry.finding.id == IDLE.id) == wholly)
    if undecided:
        names = join_truncated(job.name for job in undecided)
        raise NotApplicableError(f"{names} may be idle, but with too few samples to tell")


IDLE: Rule = Rule(
    id="job-idle",
    judge=partial(_judge, wholly=True),
    samples=SampleUse.REQUIRED,
    reads_history=True,
    needs=MetricNeeds(recent_duty=True),
)
PARTLY_IDLE: Rule = replace(IDLE, id="job-partly-idle", judge=partial(_judge, wholly=False))
