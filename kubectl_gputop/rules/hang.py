"""`job-hung`: a job whose GPUs all wait for each other, or for a rank that has stopped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from statistics import median
from typing import NamedTuple, TypeVar

from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, Window, latest_window, percentile
from kubectl_gputop.model.devices import IDLE_PERCENT, SPIN_DUTY_PERCENT, DeviceKey, Metric
from kubectl_gputop.model.explanations import stacks_hint
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.jobs import Instance, Job, JobKey
from kubectl_gputop.model.samples import CardQuery, MetricNeeds
from kubectl_gputop.model.units import MINUTE, duration, pluralize
from kubectl_gputop.rules import spinning, subjects
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.coverage import without_samples
from kubectl_gputop.rules.rule import Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.spinning import (
    ALL_SPIN_SECONDS,
    LONGEST_CHECKPOINT_SECONDS,
    SPIN_SECONDS,
    PowerFalls,
    latest_activity,
)
from kubectl_gputop.rules.subjects import AllocatedGpu, JobWorkers, cannot_tell, job_finding, points_of, points_of_each
from kubectl_gputop.rules.throttling import THROTTLED, judge_throttling

T = TypeVar("T")

_LOOKBACK_SECONDS = 40 * MINUTE
_SUSPECT_MEAN_PERCENT = 80
# How far power must have fallen where it is the only sign, and where it only confirms the spin of a lone GPU.
_FALL_ALONE = 0.4
_FALL_WITH_SPIN = 0.75


class _Stall(NamedTuple):
    """A job in which each GPU has spun or idled for the whole window."""

    job: Job
    stuck: list[AllocatedGpu]
    idle: list[AllocatedGpu]
    unsampled: list[Instance]

    def values_in(self, by_device: dict[DeviceKey, T]) -> list[T]:
        return [by_device[gpu.device.key] for gpu in self.stuck if gpu.device.key in by_device]


class _Points(NamedTuple):
    duty: DevicePoints
    activity: DevicePoints
    power: DevicePoints


class _SpinState(Enum):
    SPINNING = auto()
    IDLE = auto()
    WORKING = auto()
    UNKNOWN = auto()


def judge_hangs(ctx: RuleContext) -> dict[JobKey, Judgement]:
    """Return a judgement for each job that holds GPUs. The gate, the straggler rule and `idle` read them too."""
    running = [workers for workers in ctx.shared(subjects.all_workers) if workers.instances]
    judgements = {workers.job.key: judgement for workers in running if (judgement := _screen(ctx, workers))}
    judgements |= _clear_by_power(ctx, [workers for workers in running if workers.job.key not in judgements])
    suspects = [workers for workers in running if workers.job.key not in judgements]
    gpus = [gpu for suspect in suspects for gpu in suspect.gpus]
    metrics = (Metric.DUTY, Metric.MEMORY_ACTIVITY, Metric.POWER)
    points = _Points(*points_of_each(ctx, gpus, metrics, _LOOKBACK_SECONDS))
    stalls = []
    for suspect in suspects:
        if isinstance(result := _judge_history(ctx, suspect, points), _Stall):
            stalls.append(result)
        else:
            judgements[suspect.job.key] = result
    return judgements | _judge_stalled(ctx, stalls, points)


def _may_spin(ctx: RuleContext, gpu: AllocatedGpu) -> bool:
    duty, activity = gpu.device.duty_percent, latest_activity(ctx, gpu)
    return spinning.is_spin(duty, 0 if activity is None else activity)


def _works_now(ctx: RuleContext, gpu: AllocatedGpu) -> bool:
    return (gpu.device.duty_percent or 0) > IDLE_PERCENT and not _may_spin(ctx, gpu)


def _all_spin_now(ctx: RuleContext, workers: JobWorkers) -> bool:
    is_old_enough = all(ctx.has_run_for(instance, ALL_SPIN_SECONDS) for instance in workers.instances)
    spins = (spinning.is_spin(gpu.device.duty_percent, latest_activity(ctx, gpu)) for gpu in workers.gpus)
    return len(workers.gpus) > 1 and not workers.unsampled and all(spins) and is_old_enough


def _too_young(ctx: RuleContext, workers: JobWorkers) -> NotApplicable | None:
    if all(ctx.has_run_for(instance, SPIN_SECONDS) for instance in workers.instances):
        return None
    return NotApplicable(workers.job.path, f"its pods are younger than {duration(SPIN_SECONDS)}")


def _screen(ctx: RuleContext, workers: JobWorkers) -> Judgement | None:
    """Judge a job by its latest samples, or return None if some GPUs may be spinning and at most half are working."""
    job, gpus, unsampled = workers.job, workers.gpus, workers.unsampled
    if _all_spin_now(ctx, workers):
        return None
    if young := _too_young(ctx, workers):
        return young
    if not gpus:
        return without_samples(ctx, job, unsampled) if unsampled else NotApplicable(job.path, "its GPUs are shared")
    working = sum(_works_now(ctx, gpu) for gpu in gpus)
    spinning_gpus = (gpu for gpu in gpus if _may_spin(ctx, gpu))
    if 2 * working <= len(gpus) and any(gpu.recent_duty_percent >= _SUSPECT_MEAN_PERCENT for gpu in spinning_gpus):
        return None
    return without_samples(ctx, job, unsampled) if unsampled and not working else Fine(job.path)


def _clear_by_power(ctx: RuleContext, suspects: Sequence[JobWorkers]) -> dict[JobKey, Judgement]:
    """Return a judgement for each suspect that draws too much power to be hung, or that exports no power.

    Without memory activity every busy job is a suspect. One mean for each GPU clears most before their history is read.
    """
    by_job = [
        (suspect.job, [gpu for gpu in suspect.gpus if _may_spin(ctx, gpu) and latest_activity(ctx, gpu) is None])
        for suspect in suspects
    ]
    seconds = SPIN_SECONDS / 2 + MINUTE
    power = points_of(ctx, (gpu for _, gpus in by_job for gpu in gpus), Metric.POWER, seconds, seconds)
    judgements: dict[JobKey, Judgement] = {}
    for job, gpus in by_job:
        if any(spinning.shows_work(gpu, watts=watts) for gpu in gpus for _, watts in power[gpu.device.key]):
            judgements[job.key] = Fine(job.path)
        elif not all(power[gpu.device.key] for gpu in gpus):
            reason = "neither memory activity nor power is exported"
            judgements[job.key] = NotApplicable(job.path, reason, unexported=True)
    return judgements


def _window(points: Sequence[Point], seconds: float = SPIN_SECONDS) -> Window:
    return latest_window(points, FINE_STEP_SECONDS, seconds)


def _spin_state(ctx: RuleContext, gpu: AllocatedGpu, points: _Points, seconds: float = SPIN_SECONDS) -> _SpinState:
    duty, activity, power = (_window(by_device[gpu.device.key], seconds) for by_device in points)
    if not duty.points:
        return _SpinState.UNKNOWN
    if median(duty.values) <= IDLE_PERCENT:
        return _SpinState.IDLE if duty.complete else _SpinState.UNKNOWN
    high_activity = percentile(activity.values, 0.9) if activity.points else None
    watts = median(power.values) if power.points else None
    if percentile(duty.values, 0.1) < SPIN_DUTY_PERCENT or spinning.shows_work(gpu, high_activity, watts):
        return _SpinState.WORKING
    sign = power if latest_activity(ctx, gpu) is None else activity
    return _SpinState.SPINNING if duty.complete and sign.complete else _SpinState.UNKNOWN


def _judge_history(ctx: RuleContext, suspect: JobWorkers, points: _Points) -> Judgement | _Stall:
    job, by_state = suspect.job, defaultdict(list)
    lately = {_spin_state(ctx, gpu, points, ALL_SPIN_SECONDS) for gpu in suspect.gpus}
    all_spin = lately == {_SpinState.SPINNING} and _all_spin_now(ctx, suspect)
    if not all_spin and (young := _too_young(ctx, suspect)):
        return young
    for gpu in suspect.gpus:
        by_state[_SpinState.SPINNING if all_spin else _spin_state(ctx, gpu, points)].append(gpu)
    if _SpinState.WORKING in by_state or set(by_state) == {_SpinState.IDLE}:
        return Fine(job.path)
    if _SpinState.UNKNOWN in by_state:
        if any(_works_now(ctx, gpu) for gpu in suspect.gpus):
            return Fine(job.path)
        return cannot_tell(job, "its GPUs may be spinning, with too few samples to tell")
    if any(isinstance(judgement, Finding) for judgement in ctx.shared(judge_throttling).get(job.key, ())):
        return NotApplicable(job.path, "its GPUs wait for a throttled one")
    return _Stall(job, by_state[_SpinState.SPINNING], by_state[_SpinState.IDLE], suspect.unsampled)


def _judge_stalled(ctx: RuleContext, stalls: Sequence[_Stall], points: _Points) -> dict[JobKey, Judgement]:
    needed_falls = {key: share for stall in stalls for key, share in _needed_falls(ctx, stall).items()}
    watts = {
        key: level
        for key, power in points.power.items()
        if (level := spinning.low_watts(power, SPIN_SECONDS if key in needed_falls else ALL_SPIN_SECONDS))
    }
    unconfirmed = [gpu for stall in stalls for gpu in stall.stuck if gpu.device.key in needed_falls]
    falls = spinning.power_falls(ctx, [gpu for gpu in unconfirmed if gpu.device.key in watts], watts)

    def is_confirmed(gpu: AllocatedGpu) -> bool:
        key = gpu.device.key
        return key not in needed_falls or (key in falls and watts[key] < needed_falls[key] * falls[key].earlier_watts)

    onsets = _onsets(ctx, [stall for stall in stalls if all(map(is_confirmed, stall.stuck))], falls, points.activity)
    judgements: dict[JobKey, Judgement] = {}
    for stall in stalls:
        onset = onsets.get(stall.job.key)
        judgements[stall.job.key] = (
            _unconfirmed(ctx, stall) if onset is None else _finding(ctx, stall, points, watts, falls, onset)
        )
    return judgements


def _needed_falls(ctx: RuleContext, stall: _Stall) -> dict[DeviceKey, float]:
    """Return the share of its earlier power that each GPU must be under, where its spin alone proves nothing."""
    has_collectives = len(stall.stuck) > 1 or stall.idle or stall.unsampled
    return {
        gpu.device.key: _FALL_ALONE if latest_activity(ctx, gpu) is None else _FALL_WITH_SPIN
        for gpu in stall.stuck
        if latest_activity(ctx, gpu) is None or not has_collectives
    }


def _onsets(ctx: RuleContext, stalls: list[_Stall], falls: PowerFalls, activity: DevicePoints) -> dict[JobKey, float]:
    """Return when each job stalled: when its GPUs' power fell, or else when its first GPU last touched memory."""
    undated = [stall.stuck[0] for stall in stalls if not stall.values_in(falls)]
    last_active, onsets = spinning.last_memory_activity(ctx, undated, activity), {}
    for stall in stalls:
        times = [fall.onset for fall in stall.values_in(falls)]
        onsets[stall.job.key] = median(times) if times else last_active[stall.stuck[0].device.key]
    return onsets


def _unconfirmed(ctx: RuleContext, stall: _Stall) -> Judgement:
    """Judge a job whose power never fell. Some jobs train so, but a hang from the first minute looks the same."""
    if any(latest_activity(ctx, gpu) is None for gpu in stall.stuck):
        reason = "memory activity is not exported, and its power shows neither work nor a hang"
        return NotApplicable(stall.job.path, reason, unexported=True)
    return Fine(stall.job.path)


def _finding(
    ctx: RuleContext, stall: _Stall, points: _Points, watts: dict[DeviceKey, float], falls: PowerFalls, onset: float
) -> Finding:
    job, stuck, idle, unsampled = stall
    power = _rounded_median(stall.values_in(watts))
    earlier = _rounded_median([fall.earlier_watts for fall in stall.values_in(falls)])
    signs = f"at {SPIN_DUTY_PERCENT}% duty or more"
    if latest_activity(ctx, stuck[0]) is not None:
        signs += " with no memory activity"
    if power is not None:
        signs += f", drawing {power}W each" + (f", down from {earlier}W" if earlier else "")
    culprit = (idle or unsampled or stuck)[0]
    length, is_hung = duration(ctx.now - onset), _is_hung(ctx, stall, points, onset)
    if is_hung:
        note, summary = f"probably hung {length}", "is probably hung"
    else:
        note, summary = f"waiting for a rank {length}", "is waiting for a rank, in a checkpoint or a hang"
    count = f"{len(stuck)} of {pluralize(len(stuck) + len(idle), 'GPU')}"
    symptom = f"for {length}, {count} {'has' if len(stuck) == 1 else 'have'} been {signs}"
    return job_finding(
        HUNG.id,
        job,
        note,
        f"{summary}: {symptom}. {_where_to_look(culprit, len(idle))}{stacks_hint(job)}",
        pod_note=f"GPU {idle[0].device.label} is idle" if idle else "no samples" if unsampled else "",
        since=onset,
        culprit=culprit,
        severity=Severity.WARNING if is_hung else Severity.INFO,
        concerned=(gpu.instance for gpu in stuck),
        stuckGpus=len(stuck),
        powerWatts=power,
        earlierPowerWatts=earlier,
        outliers=[gpu.evidence(dutyCyclePercent=gpu.device.duty_percent) for gpu in idle],
    )


def _rounded_median(values: Sequence[float]) -> int | None:
    return round(median(values)) if values else None


def _is_hung(ctx: RuleContext, stall: _Stall, points: _Points, onset: float) -> bool:
    """Tell whether every GPU spins, or a rank has not spun for longer than a checkpoint takes."""
    if not (stall.idle or stall.unsampled):
        return True
    seconds = LONGEST_CHECKPOINT_SECONDS
    has_worked = any(_spin_state(ctx, gpu, points, seconds) is _SpinState.WORKING for gpu in stall.stuck)
    idle_duties = (percentile(_window(points.duty[gpu.device.key], seconds).values, 0.9) for gpu in stall.idle)
    return ctx.now - onset >= seconds and not has_worked and all(duty <= IDLE_PERCENT for duty in idle_duties)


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
    needs=MetricNeeds(recent_duty=True, cards=frozenset({CardQuery(Metric.MEMORY_ACTIVITY)})) | THROTTLED.needs,
    reads_history=True,
    explains=frozenset({"job-straggler", "job-partly-idle", "job-underused"}),
)
