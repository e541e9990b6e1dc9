"""`job-idle` and `job-partly-idle`: GPUs that are held and do nothing."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.analysis.device_sums import summarize
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, covered_seconds, point_interval
from kubectl_gputop.model.devices import RECENT_SECONDS, DeviceKey, Metric
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.jobs import Idleness, Job
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS, MetricNeeds
from kubectl_gputop.model.units import HOUR, MINUTE, duration, gibibytes, pluralize
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.coverage import without_samples
from kubectl_gputop.rules.idle_history import (
    IdleDates,
    duty_by_all_exporters,
    frozen_cards,
    idle_since,
    restless_devices,
)
from kubectl_gputop.rules.rule import CannotTell, Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.subjects import AllocatedGpu, allocated_gpus, cannot_tell, job_finding, running_workers
from kubectl_gputop.threads import spawn

_BUSY_SHARE = 0.05
"""This share of the samples may be busy, since a single busy sample is not work."""
_NEEDED_COVERAGE = 0.8
_RECENT_WORK_SECONDS = 30 * MINUTE
_MAX_POINTS = 240


class _IdleState(Enum):
    IDLE = auto()
    BUSY = auto()
    TOO_YOUNG = auto()
    UNKNOWN = auto()
    FROZEN = auto()
    DISPUTED = auto()


_UNDECIDED = {
    _IdleState.FROZEN: "it looks idle, but its GPU's energy counter stood still, so the exporter may have frozen",
    _IdleState.DISPUTED: "it looks idle to one exporter, and busy to another",
    _IdleState.UNKNOWN: "it may be idle, with too few samples to tell",
}


class IdleOutcome(NamedTuple):
    """What both rules say about one job, and the measure of its idleness if either has a finding."""

    job: Job
    wholly: Judgement
    partly: Judgement
    idleness: Idleness | None = None
    idle_gpus: Sequence[AllocatedGpu] = ()

    @property
    def idle_gpus_by_pod(self) -> dict[str, int]:
        return Counter(gpu.instance.pod.name for gpu in self.idle_gpus if gpu.instance.allocated.gpus)

    @property
    def is_undecided(self) -> bool:
        """Whether it may be idle unseen. That includes pods of which no samples are expected, as on a shared card."""
        lacks_samples = self.job.usage.reporting < max(1, self.job.usage.expected)
        is_unseen = isinstance(self.wholly, CannotTell) or (isinstance(self.wholly, NotApplicable) and lacks_samples)
        return is_unseen and not self.finding

    @property
    def finding(self) -> Finding | None:
        return next((judgement for judgement in (self.wholly, self.partly) if isinstance(judgement, Finding)), None)


class _IdleGpus(NamedTuple):
    """The GPUs that give a job a finding, which has yet to be dated."""

    job: Job
    gpus: list[AllocatedGpu]
    is_whole_job: bool


_IdleStates = dict[DeviceKey, _IdleState]


def judge_idleness(ctx: RuleContext, for_days: bool = False) -> list[IdleOutcome]:
    """Judge every job that holds GPUs. With `for_days`, or for a named job, idleness is traced back a week."""
    ctx.require_history(ctx.options.idle_seconds)
    screened = [(job, _screen(ctx, job)) for job in ctx.allocated_jobs]
    _confirm(ctx, [(gpu, states) for job, states in screened for gpu in _suspects(ctx, job, states)])
    outcomes = [_judge_job(ctx, job, states) for job, states in screened]
    idle_gpus = [gpu for outcome in outcomes if isinstance(outcome, _IdleGpus) for gpu in outcome.gpus]
    dates = idle_since(ctx, idle_gpus, for_days or bool(ctx.view.selection.job_name))
    return [_dated(ctx, outcome, dates) if isinstance(outcome, _IdleGpus) else outcome for outcome in outcomes]


def _screen(ctx: RuleContext, job: Job) -> _IdleStates:
    """Judge each GPU by its latest sample. One that may be idle is called idle, until `_confirm` has seen it."""
    seconds, below = ctx.options.idle_seconds, ctx.options.idle_below_percent
    # The ten-minute mean if all the busy samples that the rule allows had fallen into it, with a margin.
    highest_mean = below + 100 * _BUSY_SHARE * seconds / RECENT_SECONDS + 5 if seconds >= RECENT_SECONDS else 100
    states = {}
    for gpu in allocated_gpus(job.instances):
        if not ctx.has_run_for(gpu.instance, seconds):
            states[gpu.device.key] = _IdleState.TOO_YOUNG
        elif (duty := gpu.device.duty_percent) is not None:
            is_busy = duty > below or gpu.recent_duty_percent > highest_mean
            states[gpu.device.key] = _IdleState.BUSY if is_busy else _IdleState.IDLE
    return states


def _suspects(ctx: RuleContext, job: Job, states: _IdleStates) -> list[AllocatedGpu]:
    """Return the GPUs that look idle, unless the job would pass even if they are."""
    if _IdleState.IDLE not in states.values():
        return []
    outcome = _judge_job(ctx, job, states)
    passes = isinstance(outcome, IdleOutcome) and CannotTell not in (type(outcome.wholly), type(outcome.partly))
    return [] if passes else _idle_gpus(job, states)


def _confirm(ctx: RuleContext, suspects: Sequence[tuple[AllocatedGpu, _IdleStates]]) -> None:
    """Replace the state of each GPU, among those of its job, by what its history shows."""
    seconds, gpus = ctx.options.idle_seconds, [gpu for gpu, _ in suspects]
    step = max(min(FINE_STEP_SECONDS, seconds // 4 or 1), seconds // _MAX_POINTS)
    lookback = max(seconds, step * (3 * MAX_SCRAPE_SECONDS // step))  # Enough to show a slow scrape as such.
    frozen, highest_duty = spawn(frozen_cards, ctx, gpus), spawn(duty_by_all_exporters, ctx, gpus, lookback, step)
    restless = spawn(restless_devices, ctx, gpus, step)
    duty = ctx.history.of_pods((gpu.instance.pod for gpu in gpus), Metric.DUTY, lookback, step)
    for gpu, states in suspects:
        device = gpu.device
        state = _state_in_history(ctx, duty[gpu.instance.pod.key].get(device.key, []), step)
        if state is _IdleState.IDLE and device.key in restless.result():
            state = _IdleState.BUSY
        elif state is _IdleState.IDLE and device.card in frozen.result():
            state = _IdleState.FROZEN
        elif state is _IdleState.IDLE and (points := highest_duty.result().get(device.key)):
            state = _IdleState.DISPUTED if _state_in_history(ctx, points, step) is _IdleState.BUSY else state
        states[device.key] = state


def _state_in_history(ctx: RuleContext, points: Sequence[Point], step: float) -> _IdleState:
    interval = point_interval(points, step)
    seconds = max(ctx.options.idle_seconds, 2 * interval if interval > FINE_STEP_SECONDS else 0)
    duties = [duty for time, duty in points if time > ctx.now - seconds]
    busy = sum(duty > ctx.options.idle_below_percent for duty in duties)
    is_covered = covered_seconds(points, step, ctx.now - seconds, ctx.now) >= _NEEDED_COVERAGE * seconds
    if busy > _BUSY_SHARE * (len(duties) if is_covered else seconds / interval):
        return _IdleState.BUSY
    return _IdleState.IDLE if is_covered else _IdleState.UNKNOWN


def _idle_gpus(job: Job, states: _IdleStates) -> list[AllocatedGpu]:
    return [gpu for gpu in allocated_gpus(job.instances) if states.get(gpu.device.key) is _IdleState.IDLE]


def _judge_job(ctx: RuleContext, job: Job, states: _IdleStates) -> IdleOutcome | _IdleGpus:
    if not any(ctx.has_run_for(instance, ctx.options.idle_seconds) for instance in job.instances if instance.allocated):
        young = NotApplicable(job.path, f"its pods are younger than {duration(ctx.options.idle_seconds)}")
        return IdleOutcome(job, young, young)
    if len(states) == job.usage.expected:
        if set(states.values()) == {_IdleState.BUSY}:
            return IdleOutcome(job, Fine(job.path), Fine(job.path))
        if set(states.values()) == {_IdleState.IDLE}:
            return _IdleGpus(job, _idle_gpus(job, states), is_whole_job=True)
    partly = _judge_part(ctx, job, states)
    return partly if isinstance(partly, _IdleGpus) else IdleOutcome(job, _judge_whole_job(ctx, job, states), partly)


def _undecided(ctx: RuleContext, job: Job, states: _IdleStates) -> CannotTell | NotApplicable:
    for state, reason in _UNDECIDED.items():
        if state in states.values():
            return cannot_tell(job, reason)
    return without_samples(ctx, job, job.instances)


def _judge_whole_job(ctx: RuleContext, job: Job, states: _IdleStates) -> Judgement:
    if _IdleState.BUSY in states.values():
        return Fine(job.path)
    if _IdleState.TOO_YOUNG in states.values():
        return NotApplicable(job.path, f"some of its pods are younger than {duration(ctx.options.idle_seconds)}")
    return _undecided(ctx, job, states)


def _judge_part(ctx: RuleContext, job: Job, states: _IdleStates) -> Judgement | _IdleGpus:
    instances = running_workers(job).instances
    gpus, expected = list(allocated_gpus(instances)), sum(instance.usage.expected for instance in instances)
    if expected < 2:
        return NotApplicable(job.path, "it has one GPU")
    idle = [gpu for gpu in gpus if states.get(gpu.device.key) is _IdleState.IDLE and not gpu.device.shared]
    others = [gpu for gpu in gpus if states.get(gpu.device.key) in (_IdleState.BUSY, _IdleState.TOO_YOUNG)]
    below = ctx.options.idle_below_percent
    works = any(max(gpu.device.duty_percent or 0, gpu.recent_duty_percent) > below for gpu in others)
    if works and 2 * len(idle) >= expected:
        return _IdleGpus(job, idle, is_whole_job=False)
    unknown = expected - sum(states.get(gpu.device.key) not in (None, *_UNDECIDED) for gpu in gpus)
    return _undecided(ctx, job, states) if unknown and 2 * (len(idle) + unknown) >= expected else Fine(job.path)


def _dated(ctx: RuleContext, idle: _IdleGpus, dates: IdleDates) -> IdleOutcome:
    idleness, fine = _measure(idle.gpus, dates, ctx.now), Fine(idle.job.path)
    # The busy samples that a long window allows may be an hour of work that has only just paused.
    if ctx.options.idle_seconds > _RECENT_WORK_SECONDS > idleness.seconds:
        return IdleOutcome(idle.job, fine, fine)
    finding = _finding(ctx, idle, idleness)
    wholly, partly = (finding, fine) if idle.is_whole_job else (fine, finding)
    return IdleOutcome(idle.job, wholly, partly, idleness, idle.gpus)


def _measure(gpus: Sequence[AllocatedGpu], dates: IdleDates, now: float) -> Idleness:
    by_key = {gpu.device.key: gpu for gpu in gpus}
    latest = max(dates[gpu.key] for gpu in gpus)
    whole = [gpu for gpu in by_key.values() if gpu.instance.allocated.gpus]
    return Idleness(
        gpus=len(whole),
        shares=len(by_key) - len(whole),
        seconds=round(now - latest.time),
        gpu_hours=sum(now - dates[gpu.key].time for gpu in whole) / HOUR,
        at_least=not latest.exact,
        memory_used_bytes=summarize(gpu.device for gpu in gpus).memory_used_bytes,
        model=next((gpu.device.model for gpu in gpus if gpu.device.model), None),
    )


def _finding(ctx: RuleContext, idle: _IdleGpus, idleness: Idleness) -> Finding:
    job, gpus, is_whole_job = idle
    length = idleness.length
    count, memory = idleness.gpus + idleness.shares, idleness.memory_used_bytes
    with_memory = f", holding {gibibytes(memory)}" if memory else ""
    detail = f"at or below {ctx.options.idle_below_percent:g}% for {length}{with_memory}."
    if is_whole_job:
        note, message = f"idle {length}", f"is idle: {pluralize(count, 'GPU')} {detail}"
    else:
        note = f"{count} of {job.usage.expected} GPUs idle {length}"
        message = f"uses only some of its GPUs: {count} of {job.usage.expected} {detail} Look at {gpus[0]}."
    return job_finding(
        IDLE.id if is_whole_job else PARTLY_IDLE.id,
        job,
        note,
        message,
        since=ctx.now - idleness.seconds,
        culprit=gpus[0],
        concerned=(gpu.instance for gpu in gpus),
        idleGpus=count,
        idleSeconds=idleness.seconds,
        atLeast=idleness.at_least,
        belowPercent=ctx.options.idle_below_percent,
        devices=[gpu.evidence() for gpu in gpus],
    )


IDLE: Rule = Rule(
    id="job-idle",
    judge=lambda ctx: [outcome.wholly for outcome in ctx.shared(judge_idleness)],
    samples=SampleUse.REQUIRED,
    needs=MetricNeeds(recent_duty=True),
    reads_history=True,
    explains=frozenset({"job-straggler", "job-underused"}),
)
PARTLY_IDLE: Rule = replace(
    IDLE, id="job-partly-idle", judge=lambda ctx: [outcome.partly for outcome in ctx.shared(judge_idleness)]
)
