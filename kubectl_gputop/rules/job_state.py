"""Rules that need only a job's Kubernetes objects."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from kubectl_gputop.analysis.selection import select_jobs
from kubectl_gputop.failures.restarts import RESTARTING_ID, frequent_restarts
from kubectl_gputop.failures.suspects import node_of_failure
from kubectl_gputop.failures.wording import describe_statuses
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.pods import GpuCount, Pod
from kubectl_gputop.model.units import DAY, MINUTE, duration, pluralize
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.rule import Fine, Judgement, Rule
from kubectl_gputop.rules.subjects import job_finding

GRACE_SECONDS = 10 * MINUTE
_RECENT_FAILURE_SECONDS = DAY
_BAD_IMAGE = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
# A Secret may be applied just after the job that needs it.
_START_PROBLEM_SECONDS = 2 * MINUTE
# A job that cannot run as a whole leaves its other GPUs waiting.
SYMPTOMS = frozenset({"job-hung", "job-idle", "job-partly-idle", "job-straggler", "job-underused"})


def _in_words(count: GpuCount) -> str:
    if count.gpus:
        return pluralize(count.gpus, "GPU")
    return pluralize(count.shares, "share") if count.shares else "GPUs"


def _ago(ctx: RuleContext, time: float | None) -> str:
    return f" {duration(ctx.now - time)} ago" if time else ""


def recently_failed_jobs(ctx: RuleContext) -> list[Job]:
    """Return the jobs that failed in the last day, and that the selection leaves out only for having finished."""
    selection, listed = ctx.view.selection, {job.key for job in ctx.jobs}
    if selection.job_name or selection.narrows_nodes:
        return []
    failed = [
        job
        for job in ctx.snapshot.jobs
        if job.status is Status.FAILED
        and job.uses_gpus
        and (job.finished_at or 0) > ctx.now - _RECENT_FAILURE_SECONDS
        and job.key not in listed
    ]
    return select_jobs(failed, (), replace(selection, all_jobs=True))


def _judge_failure(ctx: RuleContext) -> Iterator[Judgement]:
    for job in (*ctx.jobs, *recently_failed_jobs(ctx)):
        deactivation = job.queue_entry.deactivation if job.queue_entry and not job.finished else None
        if job.status is not Status.FAILED and not deactivation:
            yield Fine(job.path)
            continue
        culprit, cause = (None, job.reason) if deactivation else describe_statuses(job, ctx.now)
        failed_at = deactivation.time if deactivation else job.finished_at
        yield job_finding(
            FAILED.id,
            job,
            cause or "failed",
            f"failed{_ago(ctx, failed_at)}" + (f": {cause}." if cause else "."),
            since=failed_at,
            culprit=culprit,
            severity=Severity.ERROR if ctx.options.failure_is_error else Severity.INFO,
            brief=f"failed{_ago(ctx, failed_at)}" + (f": {word}" if (word := _failure_word(job)) else ""),
            reason=job.reason,
            failedOn=None if deactivation else node_of_failure(job, ctx.now),
        )


def _failure_word(job: Job) -> str | None:
    """Return a reason such as `OOMKilled`, if the pods have one and it is short. An exit code says too little."""
    failures = (instance.pod.failure or "" for instance in job.instances)
    return next((failure for failure in failures if failure.isalpha() and len(failure) <= len("Preempting")), None)


def _judge_crash_loop(ctx: RuleContext) -> Iterator[Judgement]:
    for job in ctx.jobs:
        crashing = [instance for instance in job.instances if instance.pod.crashing and not instance.pod.finished]
        if not (crashing and job.allocated):
            yield Fine(job.path)
            continue
        pod = crashing[0].pod
        others = f" ({len(crashing) - 1} more pods too)" if len(crashing) > 1 else ""
        yield job_finding(
            CRASH_LOOP.id,
            job,
            _crash_note(pod),
            f"holds {_in_words(job.allocated)} while {pod.name} on {pod.node} cannot run{others}: {pod.reason}"
            + (f" (last: {pod.failure})" if pod.failure else ""),
            culprit=crashing[0],
            severity=Severity.ERROR if ctx.options.is_gate and _cannot_recover(job, ctx.now) else Severity.WARNING,
            concerned=crashing,
            pods=[instance.pod.name for instance in crashing],
            restarts=pod.restarts,
            reason=pod.reason,
        )


def _cannot_recover(job: Job, now: float) -> bool:
    """Tell whether a gate may give up. Workers often crash until their master is up, so only later crashes count."""
    pods = [instance.pod for instance in job.instances if not instance.pod.finished]
    are_up = job.status is Status.RUNNING and all(pod.has_started or pod.crashing for pod in pods)
    up_since = max((pod.running_since or 0 for pod in pods if not pod.crashing), default=0)
    for pod in (pod for pod in pods if pod.crashing):
        if pod.backing_off:
            if are_up and all(ending.finished_at >= up_since for ending in pod.terminations):
                return True
        elif pod.status.endswith(_BAD_IMAGE) or now - (pod.bound_at or now) >= _START_PROBLEM_SECONDS:
            return True
    return False


def _judge_restarts(ctx: RuleContext) -> Iterator[Judgement]:
    for job in ctx.jobs:
        if not (restarts := frequent_restarts(job, ctx.now)):
            yield Fine(job.path)
            continue
        culprit, cause = describe_statuses(job, ctx.now)
        count = pluralize(restarts.count, "time")
        yield job_finding(
            RESTARTING.id,
            job,
            f"restarted {count}" + (f": {cause}" if cause else ""),
            f"has restarted {count}, last{_ago(ctx, restarts.last_at)}" + (f": {cause}." if cause else "."),
            since=restarts.since,
            culprit=culprit,
            restarts=restarts.count,
        )


def _crash_note(pod: Pod) -> str:
    reason, _, detail = (pod.reason or pod.status).partition(": ")
    # This message is short, and names the secret or config map that is missing.
    cause = detail if reason == "CreateContainerConfigError" else pod.failure
    return f"{reason}: {cause}" if cause else reason


def _judge_finished_holding(ctx: RuleContext) -> Iterator[Judgement]:
    for job in ctx.jobs:
        holding = [instance for instance in job.instances if instance.allocated] if job.finished else []
        in_grace = ctx.now - (job.finished_at or ctx.now) < GRACE_SECONDS
        if not holding or (in_grace and all(instance.pod.terminating for instance in holding)):
            yield Fine(job.path)
            continue
        pod, gpus = holding[0].pod, _in_words(job.allocated)
        yield job_finding(
            FINISHED_HOLDING.id,
            job,
            f"finished, holds {gpus}",
            f"{job.status.lower()}{_ago(ctx, job.finished_at)}, and its pods still hold {gpus}, "
            f"such as {pod.name} on {pod.node}.",
            since=job.finished_at,
            culprit=holding[0],
            concerned=holding,
            pods=[instance.pod.name for instance in holding],
            allocatedGpus=job.allocated.gpus,
        )


def _judge_waiting(ctx: RuleContext, statuses: tuple[Status, ...]) -> Iterator[Judgement]:
    for job in ctx.jobs:
        finding = _waiting(job, ctx.now, ctx.options.is_gate) if job.status in statuses and job.requested else None
        yield finding or Fine(job.path)


def _hold_in_words(job: Job) -> tuple[str, str]:
    """Return the note and the message for a job that is queued or suspended."""
    because = f": {job.reason}" if job.reason else ""
    if not job.queued:
        return "suspended", f"is suspended{because or '.'}"
    state = f"queued in {job.queue}" if job.queue else "queued"
    if job.is_hopeless:
        return f"never admitted{because}", f"is {state}, and can never be admitted{because}"
    return state + because, f"is {state}{because or '.'}"


def _wait_in_words(job: Job, waited: float) -> tuple[str, str]:
    """Return the note and the message for a job that waits for GPUs."""
    requested, allocated, because = job.requested, job.allocated, f": {job.reason}" if job.reason else ""
    wanted = _in_words(GpuCount(max(0, requested.gpus - allocated.gpus), max(0, requested.shares - allocated.shares)))
    holding = f", holding {_in_words(allocated)}" if allocated else ""
    return f"waiting for {wanted}{because}", f"has waited {duration(waited)} for {wanted}{holding}{because or '.'}"


def _waiting(job: Job, now: float, is_gate: bool) -> Finding | None:
    waited = now - (job.waiting_since or now)
    on_hold = job.queued or job.status is Status.SUSPENDED
    if (not on_hold and waited < GRACE_SECONDS) or (job.queue_entry and job.queue_entry.deactivation):
        return None
    severity = Severity.INFO if on_hold and not job.is_hopeless else Severity.WARNING
    note, message = _hold_in_words(job) if on_hold else _wait_in_words(job, waited)
    unscheduled = (
        instance
        for instance in job.instances
        if instance.requested and not (instance.pod.node or instance.pod.finished)
    )
    return job_finding(
        PARTIAL.id if job.status is Status.PARTIAL else PENDING.id,
        job,
        note,
        message,
        since=job.waiting_since,
        culprit=next(unscheduled, None),
        severity=Severity.ERROR if is_gate and job.is_hopeless else severity,
        brief="suspended" if on_hold and not job.queued else job.short_reason,
        requestedGpus=job.requested.gpus,
        allocatedGpus=job.allocated.gpus,
        reason=job.reason,
    )


FAILED: Rule = Rule(id="job-failed", judge=_judge_failure, lasting=True)
CRASH_LOOP: Rule = Rule(
    id="job-crash-loop", judge=_judge_crash_loop, explains=SYMPTOMS | {"job-not-starting", RESTARTING_ID}
)
RESTARTING: Rule = Rule(id=RESTARTING_ID, judge=_judge_restarts)
FINISHED_HOLDING: Rule = Rule(id="job-finished-holding", judge=_judge_finished_holding, explains=SYMPTOMS)
PARTIAL: Rule = Rule(id="job-partial", judge=partial(_judge_waiting, statuses=(Status.PARTIAL,)), explains=SYMPTOMS)
PENDING: Rule = Rule(id="job-pending", judge=partial(_judge_waiting, statuses=(Status.PENDING, Status.SUSPENDED)))
