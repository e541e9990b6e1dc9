"""`job-low-duty`, the training gate of `check NAME --min-duty`: has the job shown that it uses all of its GPUs?"""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from kubectl_gputop.analysis import timeseries
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS, latest_window, longest_silence
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.jobs import Instance, Job, Status
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS
from kubectl_gputop.model.units import DAY, MINUTE, duration, pluralize
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.hang import HUNG, judge_hangs
from kubectl_gputop.rules.rule import CannotTell, Fine, Judgement, Rule, SampleUse
from kubectl_gputop.rules.spinning import is_spin, latest_activity, shows_work
from kubectl_gputop.rules.subjects import job_finding, points_of_each, running_workers, worker_instances

_STREAK_SECONDS = MINUTE
_MEAN_SECONDS = 10 * MINUTE
_NEEDED_COVERAGE = 0.8
_MAX_LOOKBACK_SECONDS = 7 * DAY
_FINEST_STEP_SECONDS = 10
_MAX_POINTS = 720


class _Shortfall(NamedTuple):
    """Why one GPU does not pass. The reason continues a sentence that begins with the GPU's name."""

    reason: str
    certain: bool = True


_TOO_FEW_SAMPLES = _Shortfall("has too few samples", certain=False)


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    if (wanted := ctx.options.min_duty_percent) is None:
        raise NotApplicableError("it needs --min-duty")
    for job in ctx.jobs:
        started = (instance for instance in worker_instances(job) if instance.pod.started_at)
        instances = [instance for instance in started if instance.pod.phase != "Failed"]  # Those have been replaced.
        yield _not_running(job, instances) or _spinning(ctx, job) or _judge_duty(ctx, job, instances, wanted)


def _failure(job: Job, note: str, message: str, culprit: Instance | None = None, certain: bool = True) -> Finding:
    severity = Severity.ERROR if certain else Severity.UNKNOWN
    return job_finding(
        LOW_DUTY.id, job, note, message, culprit=culprit, severity=severity, allocatedGpus=job.allocated.gpus
    )


def _not_running(job: Job, instances: Sequence[Instance]) -> Finding | None:
    if not job.uses_gpus:
        return _failure(job, "no GPUs", "asks for no GPUs.")
    if job.status is Status.FAILED:
        return _failure(job, "failed", "has failed, so it does not pass, whatever its duty was.")
    if job.finished and not instances:
        return _failure(job, "pods gone", "has finished, and its pods are gone.", certain=False)
    if not instances or not (job.finished or job.status is Status.RUNNING):
        state = f"is {job.status}, with {job.allocated.gpus} of {pluralize(job.requested.gpus, 'GPU')}."
        return _failure(job, "not on its GPUs", f"{state} {job.reason or ''}".strip())
    for instance in instances:
        if instance.pod.phase == "Pending" or instance.pod.crashing:
            message = f"is not running: {instance.pod.name} is {instance.pod.status}."
            return _failure(job, "not running", message, instance)
    return None


def _spinning(ctx: RuleContext, job: Job) -> Finding | None:
    """Fail a job that only spins. The hang rule needs ten minutes to say so, and the gate would pass after one."""
    hang = ctx.shared(judge_hangs).get(job.key) if ctx.metrics.history_seconds and not job.finished else None
    if isinstance(hang, Finding):
        return _failure(job, "spinning", f"is not training, although its duty is high ({hang.note}).")
    if isinstance(hang, CannotTell):
        return _failure(job, "may be spinning", f"cannot be judged: {hang.reason}.", certain=False)
    gpus = running_workers(job).gpus
    if len(gpus) < 2 or not all(is_spin(gpu.device.duty_percent, latest_activity(ctx, gpu)) for gpu in gpus):
        return None
    activity, power = points_of_each(ctx, gpus, (Metric.MEMORY_ACTIVITY, Metric.POWER), 3 * MAX_SCRAPE_SECONDS)

    def peak(points: Sequence[Point]) -> float | None:
        return max(latest_window(points, FINE_STEP_SECONDS, _STREAK_SECONDS).values, default=None)

    if any(shows_work(gpu, peak(activity[gpu.device.key]), peak(power[gpu.device.key])) for gpu in gpus):
        return None
    return _failure(job, "spinning", "is not training: all of its GPUs spin, at full duty with no memory activity.")


def _lookback_seconds(ctx: RuleContext, instances: Sequence[Instance], end: float) -> float:
    seconds = max(_MEAN_SECONDS, ctx.options.hold_seconds or 0) + MAX_SCRAPE_SECONDS
    if not any(instance.pod.finished for instance in instances):
        return seconds
    # A pod that has ended is judged on its whole run.
    start = min(instance.pod.started_at or end for instance in instances)
    return min(_MAX_LOOKBACK_SECONDS, max(seconds, end - start))


def _judge_duty(ctx: RuleContext, job: Job, instances: Sequence[Instance], wanted: float) -> Judgement:
    end = max(instance.pod.ended_at or ctx.now for instance in instances)
    seconds = _lookback_seconds(ctx, instances, end)
    step = max(_FINEST_STEP_SECONDS, seconds // _MAX_POINTS)
    duty = ctx.history.of_pods((instance.pod for instance in instances), Metric.DUTY, int(seconds), step, end=end)
    unseen = None
    for instance in instances:
        pod, by_device = instance.pod, duty[instance.pod.key]
        labels = {device.key: device.label for device in instance.devices}
        for key, points in by_device.items():
            if (shortfall := _shortfall(ctx, pod, points, step, wanted)) and shortfall.certain:
                gpu = f"GPU {labels.get(key, key[0])} of {pod.name} on {pod.node}"
                message = f"does not reach {wanted:g}% duty: {gpu} {shortfall.reason}."
                return _failure(job, f"duty below {wanted:g}%", message, instance)
            unseen = instance if shortfall else unseen
        if len(by_device) < (1 if ctx.snapshot.is_sharing(instance) else max(1, instance.requested.gpus)):
            unseen = instance
    if unseen is None:
        return Fine(job.path)
    advice = "" if ctx.metrics.history_seconds > DAY else " This source has no history: add --wait."
    message = f"cannot be judged: there are too few samples of the GPUs of {unseen.pod.name}.{advice}"
    return _failure(job, "duty unknown", message, unseen, certain=False)


def _shortfall(ctx: RuleContext, pod: Pod, points: Sequence[Point], step: float, wanted: float) -> _Shortfall | None:
    """Return why a GPU does not pass, or None if it does."""
    hold, end = ctx.options.hold_seconds, pod.ended_at or ctx.now
    age, seconds = end - (pod.started_at or end), hold or _MEAN_SECONDS
    start = end - max(seconds, 2 * timeseries.point_interval(points, step))
    if not (duties := [duty for time, duty in points if time > start]):
        return _TOO_FEW_SAMPLES
    if hold and age < hold:
        return _Shortfall(f"has run for less than the {duration(hold)} of --hold")
    is_covered = timeseries.covered_seconds(points, step, start, end) >= _NEEDED_COVERAGE * (end - start)
    if is_covered and fmean(duties) >= wanted:
        return None
    if hold:
        return _Shortfall(_averaged(duties, hold)) if is_covered else _TOO_FEW_SAMPLES
    if _has_streak(points, step, wanted, 0 if pod.finished else start):
        return None
    return _without_streak(ctx, duties, age, longest_silence(points, step), wanted)


def _without_streak(ctx: RuleContext, duties: Sequence[float], age: float, silence: float, wanted: float) -> _Shortfall:
    """Explain a GPU that has shown neither the mean nor a minute at the wanted duty."""
    if ctx.metrics.history_seconds < _STREAK_SECONDS + FINE_STEP_SECONDS:
        return _TOO_FEW_SAMPLES
    if fmean(duties) < wanted:
        return _Shortfall(f"{_averaged(duties, min(_MEAN_SECONDS, age))}, and never held {wanted:g}% for a minute")
    if age < _MEAN_SECONDS and (age < _STREAK_SECONDS + silence or min(duties) < wanted):
        return _Shortfall(f"has not held {wanted:g}% for a minute yet, and is too young for a ten-minute mean")
    return _TOO_FEW_SAMPLES


def _averaged(duties: Sequence[float], seconds: float) -> str:
    return f"averaged {fmean(duties):.0f}% over the last {duration(seconds)}"


def _has_streak(points: Sequence[Point], step: float, wanted: float, start: float) -> bool:
    """Tell whether the duty was at least `wanted` for a minute without a break, at some time after `start`."""
    # A short step's point is one sample, and a long one's is a mean that speaks for the whole step.
    point_seconds = step if step > FINE_STEP_SECONDS else 0
    longest, began, previous = longest_silence(points, step), None, 0.0
    for time, duty in points:
        if duty < wanted or time <= start:
            began = None
        elif began is None or time - previous > longest:
            began = time
        if began is not None and time - began + point_seconds >= _STREAK_SECONDS:
            return True
        previous = time
    return False


LOW_DUTY: Rule = Rule(id="job-low-duty", judge=_judge, samples=SampleUse.OPTIONAL, needs=HUNG.needs, reads_history=True)
