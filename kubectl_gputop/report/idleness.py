"""Which jobs' GPUs are idle, and since when."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.model.devices import FRESH_SECONDS, Aggregation, Device, Metric, Point
from kubectl_gputop.model.errors import ReportWarning
from kubectl_gputop.model.findings import Finding, RuleOptions
from kubectl_gputop.model.jobs import Idleness, Job
from kubectl_gputop.model.pods import total
from kubectl_gputop.model.reports import Report
from kubectl_gputop.model.units import DAY, HOUR, MINUTE, duration, gibibytes, join_truncated, pluralize
from kubectl_gputop.report.evidence import AllocatedGpu, NotApplicableError, RuleContext, held_by, job_finding, workers
from kubectl_gputop.report.exemptions import soften
from kubectl_gputop.report.traces import FINE_STEP_SECONDS, DeviceKey, window
from kubectl_gputop.report.usage import summarize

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


def _may_be_idle(device: Device, criteria: RuleOptions) -> bool:
    if device.duty_percent is None or device.duty_percent > criteria.idle_below_percent:
        return False
    if device.recent_duty_percent is None or criteria.idle_seconds < 10 * MINUTE:
        return True
    # The ten-minute mean, had all the busy samples that the rule allows fallen into it. Above 100 it is garbage.
    most = criteria.idle_below_percent + 100 * (1 - _QUIET_SHARE) * criteria.idle_seconds / (10 * MINUTE)
    return not most + 5 < device.recent_duty_percent <= 100


def _verdict(job: Job, quiet: list[AllocatedGpu], criteria: RuleOptions) -> _Idle | None:
    if not quiet:
        return None
    keys = {held.device.key for held in quiet}
    if len(keys) == job.usage.expected:
        return _Idle(job, quiet, wholly=True)
    computing = [one for one in workers(job) if one.allocated]
    names = {one.pod.name for one in computing}
    own = [held for held in quiet if held.instance.pod.name in names and not held.device.shared]
    working = any(
        max(held.device.duty_percent or 0, held.device.recent_duty_percent or 0) > criteria.idle_below_percent
        for held in held_by(computing)
        if held.device.key not in keys
    )
    enough = own and 2 * len(own) >= sum(one.usage.expected for one in computing)
    return _Idle(job, own, wholly=False) if enough and working else None


def _find_idle(ctx: RuleContext) -> tuple[list[_Idle], list[Job]]:
    """The idle jobs, and those that look idle now but have too few samples to say."""
    criteria, seconds = ctx.criteria, ctx.criteria.idle_seconds
    ctx.need_history(seconds)
    suspects = []
    for job in ctx.report.jobs:
        old = (one for one in job.instances if one.devices and ctx.has_lived(one, seconds))
        if suspect := _verdict(job, [one for one in held_by(old) if _may_be_idle(one.device, criteria)], criteria):
            suspects.append(suspect)
    step = max(min(FINE_STEP_SECONDS, seconds // 4 or 1), seconds // 240)
    traces = ctx.pod_traces((held.instance.pod for one in suspects for held in one.gpus), Metric.DUTY, seconds, step)
    idle, unsure = [], []
    for job, gpus, _ in suspects:
        points = {key: its for one in job.instances for key, its in traces.of(one.pod).items()}
        windows = [window(points.get(held.device.key, ()), step, ctx.now, seconds) for held in gpus]
        quiet = [
            held
            for held, values in zip(gpus, windows, strict=True)
            if values and sum(value <= criteria.idle_below_percent for value in values) >= _QUIET_SHARE * len(values)
        ]
        if found := _verdict(job, quiet, criteria):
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
    dates = {held.device.key: _Since(ctx.now, False) for one in idle for held in one.gpus}
    unresolved = [held for one in idle for held in one.gpus]
    for seconds, step in _LOOKBACKS[:lookbacks]:
        pods = {held.instance.pod.key: held.instance.pod for held in unresolved}
        traces = ctx.pod_traces(pods.values(), Metric.DUTY, seconds, step, Aggregation.SUSTAINED)
        points = {key: traces.of(pod) for key, pod in pods.items()}
        for instance, device in unresolved:
            pod = instance.pod
            own, since = points[pod.key].get(device.key, ()), dates[device.key].time
            date = _walk_back(own, step, since, pod.started_at or 0, ctx.criteria.idle_below_percent)
            if not date.exact and date.time > ctx.now - seconds + 1:  # The samples begin somewhere in that step.
                date = _Since(min(since, date.time + step), False)
            dates[device.key] = date
        edge = ctx.now - seconds + 3 * step
        unresolved = [one for one in unresolved if not (its := dates[one.device.key]).exact and its.time <= edge]
    # The window itself has been judged already, gaps and all.
    judged = ctx.now - ctx.criteria.idle_seconds
    return {key: date if date.exact else _Since(min(date.time, judged), False) for key, date in dates.items()}


def _measure(idle: _Idle, dates: dict[DeviceKey, _Since], now: float) -> Idleness:
    own = {held.device.key: held for held in idle.gpus}
    latest = max(dates[key] for key in own)
    whole = [key for key, held in own.items() if held.instance.allocated.gpus]
    return Idleness(
        gpus=len(whole),
        shares=len(own) - len(whole),
        seconds=round(now - latest.time),
        gpu_hours=sum(now - dates[key].time for key in whole) / HOUR,
        at_least=not latest.exact,
        memory_used_bytes=summarize(held.device for held in idle.gpus).memory_used_bytes,
    )


def _finding(idle: _Idle, measured: Idleness, ctx: RuleContext) -> Finding:
    job, first, criteria = idle.job, idle.gpus[0], ctx.criteria
    length = (">" if measured.at_least else "") + duration(measured.seconds)
    idle_count, memory = measured.gpus + measured.shares, measured.memory_used_bytes
    holding = f", holding {gibibytes(memory)}" if memory else ""
    level = f"at or below {criteria.idle_below_percent:g}% for {length}{holding}"
    if idle.wholly:
        rule_id, note = "job-idle", f"idle {length}"
        message = f"is idle: {pluralize(idle_count, 'GPU')} {level}. Look at {first}."
    else:
        rule_id, note = "job-partly-idle", f"{idle_count} of {job.usage.expected} GPUs idle {length}"
        message = f"uses only some of its GPUs: {idle_count} of {job.usage.expected} {level}. Look at {first}."
    return job_finding(
        rule_id,
        job,
        note,
        message,
        ctx.now - measured.seconds,
        first,
        concerned=(held.instance for held in idle.gpus),
        idleGpus=idle_count,
        idleSeconds=measured.seconds,
        atLeast=measured.at_least,
        belowPercent=criteria.idle_below_percent,
        devices=[held.evidence() for held in idle.gpus],
    )


def _measured(ctx: RuleContext, idle: Sequence[_Idle], lookbacks: int) -> Iterator[tuple[Job, Idleness, Finding]]:
    dates = _date(ctx, idle, lookbacks)
    for one in idle:
        measured = _measure(one, dates, ctx.now)
        # The busy samples that a long window allows may be an hour of work that has only just paused.
        if not ctx.criteria.idle_seconds > _RECENT_WORK_SECONDS > measured.seconds:
            yield one.job, measured, _finding(one, measured, ctx)


def idle_rule(ctx: RuleContext) -> Iterator[Finding]:
    idle, unsure = _find_idle(ctx)
    yield from (finding for _, _, finding in _measured(ctx, idle, lookbacks=1))
    if unsure:
        raise NotApplicableError(
            f"{join_truncated(job.name for job in unsure)} may be idle, but with too few samples to tell"
        )


def idle_report(ctx: RuleContext) -> Report:
    """The report cut down to its idle jobs, with their findings, the most wasteful first."""
    report = ctx.report
    holding = tuple(job for job in report.jobs if job.allocated)
    doubts = [one.message for one in (*ctx.metrics.warnings, *(one for one in report.warnings if one.stale))]
    try:
        idle, unsure = _find_idle(ctx)
    except NotApplicableError as why:
        warnings = (
            report.warnings
            if doubts
            else (*report.warnings, ReportWarning("no-history", f"idleness is unknown: {why}."))
        )
        return replace(report, jobs=(), unknown_jobs=holding, warnings=warnings, doubts=(*doubts, str(why)))
    jobs = [
        replace(job, idleness=measured, findings=tuple(soften([finding], ctx)))
        for job, measured, finding in _measured(ctx, idle, len(_LOOKBACKS))
    ]
    jobs.sort(key=lambda job: -job.idleness.gpu_hours if job.idleness else 0)
    decided, doubted = {job.key for job in jobs}, {job.key for job in unsure}
    unknown = [
        job for job in holding if job.key not in decided and (job.key in doubted or _lacks_samples(job, ctx.criteria))
    ]
    if holding and not any(job.usage.reporting for job in holding) and not report.complete:
        doubts.append("no job has samples")
    return replace(
        report,
        jobs=tuple(jobs),
        requested=total(job.requested for job in jobs if not job.finished),
        allocated=total(job.allocated for job in jobs),
        unknown_jobs=tuple(unknown),
        doubts=tuple(doubts),
    )


def _lacks_samples(job: Job, criteria: RuleOptions) -> bool:
    """Whether some GPUs are silent and none of the others is at work."""
    duties = (held.device.duty_percent or 0 for held in held_by(job.instances))
    silent = not job.usage.reporting or job.usage.reporting < job.usage.expected
    return silent and max(duties, default=0) <= criteria.idle_below_percent
