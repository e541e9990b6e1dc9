"""`job-hung`: a job whose GPUs all wait for each other, or for a rank that has stopped."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from statistics import median
from typing import NamedTuple

from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, Window, latest_window, percentile
from kubectl_gputop.model.devices import DeviceKey, Metric
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.jobs import Instance, Job, JobKey
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.model.units import MINUTE, duration, pluralize
from kubectl_gputop.rules import spinning
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.coverage import without_samples
from kubectl_gputop.rules.rule import Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.spinning import (
    SPIN_DUTY_PERCENT,
    SPIN_SECONDS,
    PowerFall,
    draws_too_much,
    is_spin,
    latest_activity,
)
from kubectl_gputop.rules.subjects import (
    AllocatedGpu,
    cannot_tell,
    exclusive_gpus,
    job_finding,
    points_of,
    points_of_each,
    running_workers,
)
from kubectl_gputop.rules.throttling import THROTTLED, judge_throttling

_LOST_RANK_SECONDS = spinning.LONGEST_CHECKPOINT_SECONDS
_LOOKBACK_SECONDS = 40 * MINUTE
_IDLE_PERCENT = 5
_SUSPECT_MEAN_PERCENT = 80
# How far power must have fallen where it is the only sign, and where it only confirms the spin of a lone GPU.
_FALL_ALONE = 0.4
_FALL_WITH_SPIN = 0.75


class _Suspect(NamedTuple):
    """A job in which some GPUs may be spinning now, and at most half are working."""

    job: Job
    gpus: list[AllocatedGpu]
    unsampled: list[Instance]

    @property
    def has_collectives(self) -> bool:
        return len(self.gpus) > 1 or bool(self.unsampled)


class _Points(NamedTuple):
    duty: DevicePoints
    activity: DevicePoints
    power: DevicePoints


class _State(Enum):
    SPINNING = auto()
    IDLE = auto()
    WORKING = auto()
    UNKNOWN = auto()


def judge_hangs(ctx: RuleContext) -> dict[JobKey, Judgement]:
    """One judgement for each job that holds GPUs. The gate, the straggler rule and `idle` read them too."""
    judgements: dict[JobKey, Judgement] = {}
    suspects = []
    for job in (job for job in ctx.jobs if running_workers(job)):
        if isinstance(outcome := _screen(ctx, job), _Suspect):
            suspects.append(outcome)
        else:
            judgements[job.key] = outcome
    judgements |= _screen_by_power(ctx, suspects)
    suspects = [suspect for suspect in suspects if suspect.job.key not in judgements]
    gpus = [gpu for suspect in suspects for gpu in suspect.gpus]
    metrics = (Metric.DUTY, Metric.MEMORY_ACTIVITY, Metric.POWER)
    points = _Points(*points_of_each(ctx, gpus, metrics, _LOOKBACK_SECONDS))
    states = {gpu.device.key: _state(ctx, gpu, points) for gpu in gpus}
    stalled = []
    for suspect in suspects:
        if judgement := _clear(ctx, suspect, [states[gpu.device.key] for gpu in suspect.gpus]):
            judgements[suspect.job.key] = judgement
        else:
            stalled.append(suspect)
    return judgements | _judge_stalled(ctx, stalled, states, points)


def _may_spin(ctx: RuleContext, gpu: AllocatedGpu) -> bool:
    duty, activity = gpu.device.duty_percent, latest_activity(ctx, gpu)
    return is_spin(duty, 0 if activity is None else activity)


def _works_now(ctx: RuleContext, gpu: AllocatedGpu) -> bool:
    return (gpu.device.duty_percent or 0) > _IDLE_PERCENT and not _may_spin(ctx, gpu)


def _screen(ctx: RuleContext, job: Job) -> Judgement | _Suspect:
    """Judges a job by its latest samples, where those are enough."""
    instances = running_workers(job)
    if not all(ctx.has_run_for(instance, SPIN_SECONDS) for instance in instances):
        return NotApplicable(job.path, f"its pods are younger than {duration(SPIN_SECONDS)}")
    gpus = exclusive_gpus(instances)
    unsampled = [instance for instance in instances if instance.usage.reporting < instance.usage.expected]
    if not gpus:
        return without_samples(ctx, job, unsampled) if unsampled else NotApplicable(job.path, "its GPUs are shared")
    working = sum(_works_now(ctx, gpu) for gpu in gpus)
    has_spun = any(_may_spin(ctx, gpu) and gpu.recent_duty_percent >= _SUSPECT_MEAN_PERCENT for gpu in gpus)
    if has_spun and 2 * working <= len(gpus):
        return _Suspect(job, gpus, unsampled)
    return without_samples(ctx, job, unsampled) if unsampled and not working else Fine(job.path)


def _screen_by_power(ctx: RuleContext, suspects: Sequence[_Suspect]) -> dict[JobKey, Judgement]:
    """Without memory activity every busy job is a suspect, so one number for each GPU has to clear most of them."""
    by_job = [
        (suspect.job, [gpu for gpu in suspect.gpus if _may_spin(ctx, gpu) and latest_activity(ctx, gpu) is None])
        for suspect in suspects
    ]
    seconds = SPIN_SECONDS / 2 + MINUTE
    power = points_of(ctx, (gpu for _, gpus in by_job for gpu in gpus), Metric.POWER, seconds, seconds)
    judgements: dict[JobKey, Judgement] = {}
    for job, gpus in by_job:
        if any(draws_too_much(gpu, watts) for gpu in gpus for _, watts in power[gpu.device.key]):
            judgements[job.key] = Fine(job.path)
        elif not all(power[gpu.device.key] for gpu in gpus):
            judgements[job.key] = NotApplicable(job.path, "neither memory activity nor power is exported", True)
    return judgements


def _window(points: Sequence[Point], seconds: float = SPIN_SECONDS) -> Window:
    return latest_window(points, FINE_STEP_SECONDS, seconds)


def _state(ctx: RuleContext, gpu: AllocatedGpu, points: _Points, seconds: float = SPIN_SECONDS) -> _State:
    duty, activity, power = (_window(by_device[gpu.device.key], seconds) for by_device in points)
    if not duty.points:
        return _State.UNKNOWN
    if median(duty.values) <= _IDLE_PERCENT:
        return _State.IDLE if duty.complete else _State.UNKNOWN
    if (
        percentile(duty.values, 0.1) < SPIN_DUTY_PERCENT
        or (activity.points and percentile(activity.values, 0.9) > spinning.SPIN_ACTIVITY_PERCENT)
        or (power.points and draws_too_much(gpu, median(power.values)))
    ):
        return _State.WORKING
    sign = power if latest_activity(ctx, gpu) is None else activity
    return _State.SPINNING if duty.complete and sign.complete else _State.UNKNOWN


def _clear(ctx: RuleContext, suspect: _Suspect, states: Sequence[_State]) -> Judgement | None:
    """Returns None if every GPU has spun or idled for the whole window."""
    job = suspect.job
    if _State.WORKING in states or set(states) == {_State.IDLE}:
        return Fine(job.path)
    if _State.UNKNOWN in states:
        if any(_works_now(ctx, gpu) for gpu in suspect.gpus):
            return Fine(job.path)
        return cannot_tell(job, "its GPUs may be spinning, with too few samples to tell")
    if any(isinstance(judgement, Finding) for judgement in ctx.shared(judge_throttling).get(job.key, ())):
        return NotApplicable(job.path, "its GPUs wait for a throttled one")
    return None


def _judge_stalled(
    ctx: RuleContext, suspects: Sequence[_Suspect], states: dict[DeviceKey, _State], points: _Points
) -> dict[JobKey, Judgement]:
    stuck = {
        suspect.job.key: [gpu for gpu in suspect.gpus if states[gpu.device.key] is _State.SPINNING]
        for suspect in suspects
    }
    watts = {key: level for key, power in points.power.items() if (level := spinning.low_watts(power)) is not None}
    needed_fall = {
        gpu.device.key: _FALL_ALONE if latest_activity(ctx, gpu) is None else _FALL_WITH_SPIN
        for suspect in suspects
        for gpu in stuck[suspect.job.key]
        if latest_activity(ctx, gpu) is None or not suspect.has_collectives
    }
    unconfirmed = [gpu for gpus in stuck.values() for gpu in gpus if gpu.device.key in needed_fall]
    falls = spinning.power_falls(ctx, [gpu for gpu in unconfirmed if gpu.device.key in watts], watts)

    def is_confirmed(gpu: AllocatedGpu) -> bool:
        key = gpu.device.key
        return key not in needed_fall or (key in falls and watts[key] < needed_fall[key] * falls[key].earlier_watts)

    confirmed = {key: gpus for key, gpus in stuck.items() if all(map(is_confirmed, gpus))}
    onsets = _onsets(ctx, confirmed, falls, points.activity)
    return {
        suspect.job.key: _finding(ctx, suspect, stuck[suspect.job.key], points, watts, falls, onsets[suspect.job.key])
        if suspect.job.key in confirmed
        else _unconfirmed(ctx, suspect.job, stuck[suspect.job.key])
        for suspect in suspects
    }


def _onsets(
    ctx: RuleContext, stuck: dict[JobKey, list[AllocatedGpu]], falls: dict[DeviceKey, PowerFall], activity: DevicePoints
) -> dict[JobKey, float]:
    """A job stalled when its GPUs' power fell. Without such a fall, its first GPU's memory activity tells."""
    fall_times = {
        key: [falls[gpu.device.key].onset for gpu in gpus if gpu.device.key in falls] for key, gpus in stuck.items()
    }
    last_active = spinning.last_memory_activity(ctx, [stuck[key][0] for key in stuck if not fall_times[key]], activity)
    return {key: median(times) if times else last_active[stuck[key][0].device.key] for key, times in fall_times.items()}


def _unconfirmed(ctx: RuleContext, job: Job, stuck: Sequence[AllocatedGpu]) -> Judgement:
    """Full duty at a low and steady power is how some jobs train, and also how a hang from the first minute looks."""
    if any(latest_activity(ctx, gpu) is None for gpu in stuck):
        return NotApplicable(job.path, "memory activity is not exported, and its power cannot tell", unexported=True)
    return Fine(job.path)


def _finding(
    ctx: RuleContext,
    suspect: _Suspect,
    stuck: list[AllocatedGpu],
    points: _Points,
    watts: dict[DeviceKey, float],
    falls: dict[DeviceKey, PowerFall],
    onset: float,
) -> Finding:
    stuck_keys = {gpu.device.key for gpu in stuck}
    idle = [gpu for gpu in suspect.gpus if gpu.device.key not in stuck_keys]
    own_falls = [falls[key] for key in stuck_keys if key in falls]
    levels = [watts[key] for key in stuck_keys if key in watts]
    power = round(median(levels)) if levels else None
    earlier = round(median(fall.earlier_watts for fall in own_falls)) if own_falls else None
    symptom = f"{len(stuck)} of {pluralize(len(suspect.gpus), 'GPU')} at {SPIN_DUTY_PERCENT}% or more"
    symptom += "" if latest_activity(ctx, stuck[0]) is None else " with no memory activity"
    symptom += "" if power is None else f", drawing {power}W each" + (f", down from {earlier}W" if earlier else "")
    candidates: list[AllocatedGpu | Instance] = [*idle, *suspect.unsampled, *stuck]
    culprit = candidates[0]
    length, is_hung = duration(ctx.now - onset), _is_hung(ctx, suspect, stuck, idle, points, onset)
    if is_hung:
        note, summary = f"probably hung {length}", "is probably hung"
    else:
        note, summary = f"waiting for a rank {length}", "is waiting for a rank, in a checkpoint or a hang"
    return job_finding(
        HUNG.id,
        suspect.job,
        note,
        f"{summary}: for {length}, it has had {symptom}. {_where_to_look(culprit, len(idle))}",
        since=onset,
        culprit=culprit,
        severity=Severity.WARNING if is_hung else Severity.INFO,
        concerned=(gpu.instance for gpu in stuck),
        stuckGpus=len(stuck),
        powerWatts=power,
        earlierPowerWatts=earlier,
        outliers=[gpu.evidence(dutyCyclePercent=gpu.device.duty_percent) for gpu in idle],
    )


def _is_hung(
    ctx: RuleContext,
    suspect: _Suspect,
    stuck: list[AllocatedGpu],
    idle: list[AllocatedGpu],
    points: _Points,
    onset: float,
) -> bool:
    """A job in which every GPU spins is hung. If a rank does not spin, it may still be writing a checkpoint."""
    if not (idle or suspect.unsampled):
        return True
    idle_windows = [_window(points.duty[gpu.device.key], _LOST_RANK_SECONDS) for gpu in idle]
    return (
        ctx.now - onset >= _LOST_RANK_SECONDS
        and all(_state(ctx, gpu, points, _LOST_RANK_SECONDS) is not _State.WORKING for gpu in stuck)
        and all(percentile(window.values, 0.9) <= _IDLE_PERCENT for window in idle_windows)
    )


def _where_to_look(culprit: AllocatedGpu | Instance, idle_count: int) -> str:
    instance = culprit.instance if isinstance(culprit, AllocatedGpu) else culprit
    rank = "" if instance.rank is None else f" (node rank {instance.rank})"
    if isinstance(culprit, Instance):
        return f"Look first at {instance.pod.name} on {instance.pod.node}{rank}, whose GPUs have no samples."
    if not idle_count:
        return f"No GPU stands out; start with {culprit}{rank}."
    others = f" {idle_count - 1} more are idle." if idle_count > 1 else ""
    return f"Look first at {culprit}{rank}, which is idle: the others may wait for it.{others}"


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    ctx.require_history(SPIN_SECONDS)
    yield from ctx.shared(judge_hangs).values()


HUNG: Rule = Rule(
    id="job-hung",
    judge=_judge,
    samples=SampleUse.REQUIRED,
    needs=spinning.MEMORY_ACTIVITY | MetricNeeds(recent_duty=True) | THROTTLED.needs,
    reads_history=True,
    explains=frozenset({"job-straggler", "job-partly-idle", "job-underused"}),
)
