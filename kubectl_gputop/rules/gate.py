"""`--min-duty`: has the job shown that it really uses all of its GPUs?"""

from collections.abc import Iterator, Sequence

from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import Point
from kubectl_gputop.model.jobs import Instance, Job, Status
from kubectl_gputop.model.samples import FRESH_SECONDS
from kubectl_gputop.model.units import DAY, MINUTE, pluralize
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.rule import Rule, SampleUse
from kubectl_gputop.rules.subjects import job_finding, workers

_HOLD_SECONDS = MINUTE
_LOOKBACK_SECONDS = 10 * MINUTE


def low_duty(ctx: RuleContext) -> Iterator[Finding]:
    wanted = ctx.options.min_duty_percent
    if wanted is None:
        raise NotApplicableError("it needs --min-duty")
    for job in ctx.jobs:
        failed = job.status is Status.FAILED  # Otherwise a failed pod is an attempt that another has replaced.
        ran = [one for one in workers(job) if one.pod.started_at and (failed or one.pod.phase != "Failed")]
        if not job.uses_gpus:
            yield _failure(job, "no GPUs", "asks for no GPUs.")
        elif not ran or not (job.finished or job.status is Status.RUNNING):
            state = f"{job.status}, with {job.allocated.gpus} of {pluralize(job.requested.gpus, 'GPU')}"
            gone = job.finished and not job.instances
            message = "has finished, and its pods are gone." if gone else f"is {state}. {job.reason or ''}".strip()
            yield _failure(job, "not on its GPUs", message, severity=Severity.UNKNOWN if gone else Severity.ERROR)
        elif finding := _judge(ctx, job, ran, wanted):
            yield finding


def _failure(
    job: Job, note: str, message: str, culprit: Instance | None = None, severity: Severity = Severity.ERROR
) -> Finding:
    return job_finding(LOW_DUTY.id, job, note, message, None, culprit, severity, allocatedGpus=job.allocated.gpus)


def _judge(ctx: RuleContext, job: Job, instances: list[Instance], wanted: float) -> Finding | None:
    end = max(one.pod.ended_at or ctx.now for one in instances)
    seconds = _LOOKBACK_SECONDS
    if any(one.pod.finished for one in instances):
        seconds = int(min(7 * DAY, max(seconds, end - min(one.pod.started_at or end for one in instances))))
    step = max(10, seconds // 720)
    traces = ctx.history.of_pods((one.pod for one in instances), Metric.DUTY, seconds, step, end=end)
    unseen = None
    for instance in instances:
        pod, found = instance.pod, traces[instance.pod.key]
        labels = {device.key: f"GPU {device.label}" for device in instance.devices}
        for key, points in found.items():
            if _has_held(points, step, wanted):
                continue
            had_time = (pod.ended_at or ctx.now) - (pod.started_at or 0) > _HOLD_SECONDS + FRESH_SECONDS
            never_low = all(value >= wanted for _, value in points)
            if (had_time and never_low) or ctx.metrics.history_seconds < _HOLD_SECONDS + FINE_STEP_SECONDS:
                unseen = instance
                continue
            message = (
                f"did not hold {wanted:g}% for a minute on every GPU: {labels.get(key, key[0])} of {pod.name} on "
                f"{pod.node} was last at {points[-1][1]:.0f}%, and at most at {max(v for _, v in points):.0f}%."
            )
            return _failure(job, f"duty below {wanted:g}%", message, instance)
        if pod.phase == "Pending" or pod.crashing:
            return _failure(job, "not on its GPUs", f"is not running: {pod.name} is {pod.status}.", instance)
        if len(found) < (1 if ctx.snapshot.is_sharing(instance) else max(1, instance.requested.gpus)):
            unseen = instance
    if unseen is None:
        return None
    advice = "" if ctx.metrics.history_seconds > DAY else " This source has no history: add --wait 2m."
    message = f"cannot be judged: there are too few samples of the GPUs of {unseen.pod.name}.{advice}"
    return _failure(job, "duty unknown", message, unseen, Severity.UNKNOWN)


def _has_held(points: Sequence[Point], step: float, wanted: float) -> bool:
    # A short step's point is one sample, and a long one's is a mean that speaks for the whole step.
    own_length = step if step > FINE_STEP_SECONDS else 0
    began = previous = None
    for moment, value in points:
        if value < wanted:
            began = None
        elif began is None or moment - (previous or 0) > max(step, FRESH_SECONDS) + 1:
            began = moment
        if began is not None and moment - began + own_length >= _HOLD_SECONDS:
            return True
        previous = moment
    return False


LOW_DUTY = Rule(id="job-low-duty", judge=low_duty, samples=SampleUse.OPTIONAL, reads_history=True)
