"""`job-idle` and `job-partly-idle`: GPUs that are held and do nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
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
from kubectl_gputop.rules.idle_doubts import duty_by_all_exporters, frozen_cards
from kubectl_gputop.rules.idle_since import IdleSince, Tenancy, idle_since, tenancy
from kubectl_gputop.rules.rule import CannotTell, Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.subjects import (
    AllocatedGpu,
    allocated_gpus,
    cannot_tell,
    job_finding,
    running_workers,
)
from kubectl_gputop.threads import spawn

_BUSY_SHARE = 0.05
"""This share of the samples may be busy, since a single busy sample is not work."""
_NEEDED_COVERAGE = 0.8
_RECENT_WORK_SECONDS = 30 * MINUTE
_MAX_POINTS = 240


class _State(Enum):
    IDLE = auto()
    BUSY = auto()
    TOO_YOUNG = auto()
    UNKNOWN = auto()
    FROZEN = auto()
    DISPUTED = auto()


_DOUBTS = {
    _State.FROZEN: "it looks idle, but its GPU's energy counter stood still, so the exporter may have frozen",
    _State.DISPUTED: "it looks idle to one exporter, and busy to another",
    _State.UNKNOWN: "it may be idle, with too few samples to tell",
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
        """A pod that is not running, or that shares a card, may have no samples without that being anyone's fault."""
        lacks_samples = self.job.usage.reporting < max(1, self.job.usage.expected)
        is_unseen = isinstance(self.wholly, CannotTell) or (isinstance(self.wholly, NotApplicable) and lacks_samples)
        return is_unseen and not self.finding

    @property
    def finding(self) -> Finding | None:
        return next((judgement for judgement in self[1:3] if isinstance(judgement, Finding)), None)


_States = dict[DeviceKey, _State]
_Verdict = Judgement | list[AllocatedGpu]
"""A list stands for a finding on these GPUs, which has yet to be dated."""


def judge_idleness(ctx: RuleContext, for_days: bool = False) -> list[IdleOutcome]:
    """Judges every job that holds GPUs. With `for_days`, idleness is traced back a week."""
    ctx.require_history(ctx.options.idle_seconds)
    states = {job.key: _screen(ctx, job) for job in ctx.jobs if job.allocated}
    jobs = [job for job in ctx.jobs if job.allocated]
    # The screen calls a GPU idle if it may be. Only where that would give a finding does history have to confirm it.
    suspects = [
        (job, gpu)
        for job in jobs
        if _State.IDLE in states[job.key].values()
        and not all(isinstance(verdict, Fine | NotApplicable) for verdict in _verdicts(ctx, job, states[job.key]))
        for gpu in _in_state(job, states[job.key], _State.IDLE)
    ]
    seconds = ctx.options.idle_seconds
    step = max(min(FINE_STEP_SECONDS, seconds // 4 or 1), seconds // _MAX_POINTS)
    lookback = max(seconds, step * (3 * MAX_SCRAPE_SECONDS // step))  # Enough to show a slow scrape as such.
    gpus = [gpu for _, gpu in suspects]
    frozen, all_opinions = spawn(frozen_cards, ctx, gpus), spawn(duty_by_all_exporters, ctx, gpus, lookback, step)
    duty = ctx.history.of_pods((gpu.instance.pod for gpu in gpus), Metric.DUTY, lookback, step)
    for job, (instance, device) in suspects:
        state = _state_in_history(ctx, duty[instance.pod.key].get(device.key, []), step)
        if state is _State.IDLE and device.card in frozen.result():
            state = _State.FROZEN
        elif state is _State.IDLE and (points := all_opinions.result().get(device.key)):
            state = _State.DISPUTED if _state_in_history(ctx, points, step) is _State.BUSY else state
        states[job.key][device.key] = state
    verdicts = [(job, *_verdicts(ctx, job, states[job.key])) for job in jobs]
    idle_gpus = [gpu for _, *both in verdicts for verdict in both if isinstance(verdict, list) for gpu in verdict]
    dates = idle_since(ctx, idle_gpus, for_days)
    return [_outcome(ctx, job, wholly, partly, dates) for job, wholly, partly in verdicts]


def _screen(ctx: RuleContext, job: Job) -> _States:
    seconds, below = ctx.options.idle_seconds, ctx.options.idle_below_percent
    # The ten-minute mean if all the busy samples that the rule allows had fallen into it, with a margin.
    highest_mean = below + 100 * _BUSY_SHARE * seconds / RECENT_SECONDS + 5 if seconds >= RECENT_SECONDS else 100
    states = {}
    for gpu in allocated_gpus(job.instances):
        duty = gpu.device.duty_percent
        if not ctx.has_run_for(gpu.instance, seconds):
            states[gpu.device.key] = _State.TOO_YOUNG
        elif duty is not None:
            states[gpu.device.key] = (
                _State.BUSY if duty > below or gpu.recent_duty_percent > highest_mean else _State.IDLE
            )
    return states


def _state_in_history(ctx: RuleContext, points: Sequence[Point], step: float) -> _State:
    interval = point_interval(points, step)
    seconds = max(ctx.options.idle_seconds, 2 * interval if interval > FINE_STEP_SECONDS else 0)
    duties = [duty for time, duty in points if time > ctx.now - seconds]
    busy = sum(duty > ctx.options.idle_below_percent for duty in duties)
    is_covered = covered_seconds(points, step, ctx.now - seconds, ctx.now) >= _NEEDED_COVERAGE * seconds
    if busy > _BUSY_SHARE * (len(duties) if is_covered else seconds / interval):
        return _State.BUSY
    return _State.IDLE if is_covered else _State.UNKNOWN


def _in_state(job: Job, states: _States, state: _State) -> list[AllocatedGpu]:
    return [gpu for gpu in allocated_gpus(job.instances) if states.get(gpu.device.key) is state]


def _verdicts(ctx: RuleContext, job: Job, states: _States) -> tuple[_Verdict, _Verdict]:
    instances = [instance for instance in job.instances if instance.allocated]
    if not any(ctx.has_run_for(instance, ctx.options.idle_seconds) for instance in instances):
        young = NotApplicable(job.path, f"its pods are younger than {duration(ctx.options.idle_seconds)}")
        return young, young
    if set(states.values()) == {_State.BUSY} and len(states) == job.usage.expected:
        return Fine(job.path), Fine(job.path)
    wholly = _judge_whole_job(ctx, job, states)
    return wholly, Fine(job.path) if isinstance(wholly, list) else _judge_part(ctx, job, states)


def _undecided(ctx: RuleContext, job: Job, states: _States) -> CannotTell | NotApplicable:
    for state, reason in _DOUBTS.items():
        if state in states.values():
            return cannot_tell(job, reason)
    return without_samples(ctx, job, job.instances)


def _judge_whole_job(ctx: RuleContext, job: Job, states: _States) -> _Verdict:
    if _State.BUSY in states.values():
        return Fine(job.path)
    if _State.TOO_YOUNG in states.values():
        return NotApplicable(job.path, f"some of its pods are younger than {duration(ctx.options.idle_seconds)}")
    if set(states.values()) == {_State.IDLE} and len(states) == job.usage.expected:
        return _in_state(job, states, _State.IDLE)
    return _undecided(ctx, job, states)


def _judge_part(ctx: RuleContext, job: Job, states: _States) -> _Verdict:
    instances = running_workers(job)
    gpus, expected = list(allocated_gpus(instances)), sum(instance.usage.expected for instance in instances)
    if expected < 2:
        return NotApplicable(job.path, "it has one GPU")
    idle = [gpu for gpu in gpus if states.get(gpu.device.key) is _State.IDLE and not gpu.device.shared]
    others = [gpu for gpu in gpus if states.get(gpu.device.key) in (_State.BUSY, _State.TOO_YOUNG)]
    below = ctx.options.idle_below_percent
    works = any(max(gpu.device.duty_percent or 0, gpu.recent_duty_percent) > below for gpu in others)
    if works and 2 * len(idle) >= expected:
        return idle
    unknown = expected - sum(states.get(gpu.device.key) not in (None, *_DOUBTS) for gpu in gpus)
    return _undecided(ctx, job, states) if unknown and 2 * (len(idle) + unknown) >= expected else Fine(job.path)


def _outcome(
    ctx: RuleContext, job: Job, wholly: _Verdict, partly: _Verdict, dates: dict[Tenancy, IdleSince]
) -> IdleOutcome:
    if not (isinstance(wholly, list) or isinstance(partly, list)):
        return IdleOutcome(job, wholly, partly)
    gpus = wholly if isinstance(wholly, list) else partly
    assert isinstance(gpus, list)
    idleness, fine = _measure(gpus, dates, ctx.now), Fine(job.path)
    # The busy samples that a long window allows may be an hour of work that has only just paused.
    if ctx.options.idle_seconds > _RECENT_WORK_SECONDS > idleness.seconds:
        return IdleOutcome(job, fine, fine)
    finding = _finding(ctx, job, gpus, idleness, wholly=gpus is wholly)
    if gpus is wholly:
        return IdleOutcome(job, finding, fine, idleness, gpus)
    return IdleOutcome(job, fine, finding, idleness, gpus)


def _measure(gpus: Sequence[AllocatedGpu], dates: dict[Tenancy, IdleSince], now: float) -> Idleness:
    by_key = {gpu.device.key: gpu for gpu in gpus}
    latest = max(dates[tenancy(gpu)] for gpu in gpus)
    whole = [key for key, gpu in by_key.items() if gpu.instance.allocated.gpus]
    return Idleness(
        gpus=len(whole),
        shares=len(by_key) - len(whole),
        seconds=round(now - latest.time),
        gpu_hours=sum(now - dates[tenancy(by_key[key])].time for key in whole) / HOUR,
        at_least=not latest.exact,
        memory_used_bytes=summarize(gpu.device for gpu in gpus).memory_used_bytes,
        model=next((gpu.device.model for gpu in gpus if gpu.device.model), None),
    )


def _finding(ctx: RuleContext, job: Job, gpus: list[AllocatedGpu], idleness: Idleness, wholly: bool) -> Finding:
    length = (">" if idleness.at_least else "") + duration(idleness.seconds)
    count, memory = idleness.gpus + idleness.shares, idleness.memory_used_bytes
    holding = f", holding {gibibytes(memory)}" if memory else ""
    detail = f"at or below {ctx.options.idle_below_percent:g}% for {length}{holding}. Look at {gpus[0]}."
    if wholly:
        note, message = f"idle {length}", f"is idle: {pluralize(count, 'GPU')} {detail}"
    else:
        note = f"{count} of {job.usage.expected} GPUs idle {length}"
        message = f"uses only some of its GPUs: {count} of {job.usage.expected} {detail}"
    return job_finding(
        IDLE.id if wholly else PARTLY_IDLE.id,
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


def _judge_wholly_idle(ctx: RuleContext) -> Iterator[Judgement]:
    return (outcome.wholly for outcome in ctx.shared(judge_idleness))


def _judge_partly_idle(ctx: RuleContext) -> Iterator[Judgement]:
    return (outcome.partly for outcome in ctx.shared(judge_idleness))


IDLE: Rule = Rule(
    id="job-idle",
    judge=_judge_wholly_idle,
    samples=SampleUse.REQUIRED,
    needs=MetricNeeds(recent_duty=True),
    reads_history=True,
    explains=frozenset({"job-straggler", "job-underused"}),
)
PARTLY_IDLE: Rule = replace(IDLE, id="job-partly-idle", judge=_judge_partly_idle)
