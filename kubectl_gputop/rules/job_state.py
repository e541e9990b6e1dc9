"""Findings that a job's Kubernetes objects show by themselves."""

from collections.abc import Iterator
from functools import partial

from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.units import MINUTE, duration, pluralize
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.rule import Rule
from kubectl_gputop.rules.subjects import job_finding

_PATIENCE_SECONDS = 10 * MINUTE


def _words(amount: GpuCount) -> str:
    return (
        pluralize(amount.gpus, "GPU") if amount.gpus else pluralize(amount.shares, "share") if amount.shares else "GPUs"
    )


def crash_loop(ctx: RuleContext) -> Iterator[Finding]:
    for job in ctx.jobs:
        crashing = [one for one in job.instances if one.pod.crashing and not one.pod.finished]
        if crashing and job.allocated:
            pod = crashing[0].pod
            others = f" ({len(crashing) - 1} more pods too)" if len(crashing) > 1 else ""
            yield job_finding(
                CRASH_LOOP.id,
                job,
                (pod.reason or pod.status).partition(":")[0],
                f"holds {_words(job.allocated)} while {pod.name} on {pod.node} cannot run{others}: {pod.reason}",
                culprit=crashing[0],
                concerned=crashing,
                pods=[one.pod.name for one in crashing],
                restarts=pod.restarts,
                reason=pod.reason,
            )


def finished_holding(ctx: RuleContext) -> Iterator[Finding]:
    for job in ctx.jobs:
        if not (job.finished and job.allocated):
            continue
        holding = [instance for instance in job.instances if instance.allocated]
        elapsed = ctx.now - job.finished_at if job.finished_at else None
        if all(one.pod.terminating for one in holding) and (elapsed or 0) < _PATIENCE_SECONDS:
            continue
        pod = holding[0].pod
        yield job_finding(
            FINISHED_HOLDING.id,
            job,
            f"finished, holds {_words(job.allocated)}",
            f"{job.status.lower()}{f' {duration(elapsed)} ago' if elapsed else ''}, and its pods still hold "
            f"{_words(job.allocated)}, such as {pod.name} on {pod.node}.",
            job.finished_at,
            holding[0],
            concerned=holding,
            pods=[one.pod.name for one in holding],
            allocatedGpus=job.allocated.gpus,
        )


def waiting(ctx: RuleContext, statuses: tuple[Status, ...]) -> Iterator[Finding]:
    for job in ctx.jobs:
        if job.status in statuses and job.requested and (finding := _waiting(job, ctx.now)):
            yield finding


def _waiting(job: Job, now: float) -> Finding | None:
    waited = now - (job.waiting_since or now)
    on_hold = job.queued or job.status is Status.SUSPENDED
    if not on_hold and waited < _PATIENCE_SECONDS:
        return None
    wanted = _words(
        GpuCount(max(0, job.requested.gpus - job.allocated.gpus), max(0, job.requested.shares - job.allocated.shares))
    )
    because = f": {job.reason}" if job.reason else "."
    if not on_hold:
        holding = f", holding {_words(job.allocated)}" if job.allocated else ""
        note = f"waiting for {wanted}" + (f": {job.reason}" if job.reason else "")
        message = f"has waited {duration(waited)} for {wanted}{holding}{because}"
    else:
        state = (f"queued in {job.queue}" if job.queue else "queued") if job.queued else "suspended"
        note = state + (f": {job.reason}" if job.queued and job.reason else "")
        message = f"is {state}{because}"
    return job_finding(
        PARTIAL.id if job.status is Status.PARTIAL else PENDING.id,
        job,
        note,
        message,
        job.waiting_since,
        next((one for one in job.instances if one.requested and not (one.pod.node or one.pod.finished)), None),
        Severity.INFO if on_hold else Severity.WARNING,
        requestedGpus=job.requested.gpus,
        allocatedGpus=job.allocated.gpus,
        reason=job.reason,
    )


CRASH_LOOP = Rule(id="job-crash-loop", judge=crash_loop)
FINISHED_HOLDING = Rule(id="job-finished-holding", judge=finished_holding)
PARTIAL = Rule(id="job-partial", judge=partial(waiting, statuses=(Status.PARTIAL,)))
PENDING = Rule(id="job-pending", judge=partial(waiting, statuses=(Status.PENDING, Status.SUSPENDED)))
