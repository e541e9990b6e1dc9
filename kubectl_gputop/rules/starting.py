"""`job-not-starting`: pods that were given a node, and that its kubelet does not start."""

from collections.abc import Iterator

from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.jobs import Instance, Job, Status
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import duration, pluralize
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.job_state import GRACE_SECONDS, SYMPTOMS
from kubectl_gputop.rules.rule import Fine, Judgement, Rule
from kubectl_gputop.rules.subjects import job_finding


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    for job in ctx.jobs:
        is_due = job.uses_gpus and not (job.finished or job.queued or job.status is Status.SUSPENDED)
        yield (_not_starting(job, ctx.now) if is_due else None) or Fine(job.path)


def _stuck_since(pod: Pod) -> float | None:
    """A pod that has failed counts from its end, since a kubelet also rejects pods that ran until it restarted."""
    return (pod.finished and pod.ended_at) or pod.bound_at


def _not_starting(job: Job, now: float) -> Finding | None:
    unstarted = [instance for instance in job.instances if instance.pod.node and not instance.pod.has_started]
    if not unstarted:
        return None
    waiting = [instance for instance in unstarted if not (instance.pod.finished or instance.pod.terminating)]
    if job.status is Status.PARTIAL:  # An init container often waits for the job's other pods.
        waiting = [instance for instance in waiting if not instance.pod.initializing]
    # The clock runs on across replacements, until some pod does start.
    last_start = max((instance.pod.bound_at or 0 for instance in job.instances if instance.pod.has_started), default=0)
    replaced = [
        instance
        for instance in unstarted
        if (instance.pod.finished or instance.pod.terminating) and (_stuck_since(instance.pod) or 0) >= last_start
    ]
    if not waiting and (job.status is Status.RUNNING or _waits_for_the_scheduler(job, now)):
        return None
    since = min(filter(None, (_stuck_since(instance.pod) for instance in (*waiting, *replaced))), default=now)
    return _finding(job, waiting, replaced, since, now) if now - since >= GRACE_SECONDS else None


def _waits_for_the_scheduler(job: Job, now: float) -> bool:
    return any(now - (instance.pod.unscheduled_since or now) >= GRACE_SECONDS for instance in job.instances)


def _finding(job: Job, waiting: list[Instance], replaced: list[Instance], since: float, now: float) -> Finding:
    overdue = [instance for instance in waiting if now - (instance.pod.bound_at or now) >= GRACE_SECONDS]
    if overdue:
        culprit = min(overdue, key=lambda instance: (instance.pod.initializing, not instance.pod.reason))
        others = f" ({len(overdue) - 1} more pods too)" if len(overdue) > 1 else ""
        problem = f"{culprit.pod.name} on {culprit.pod.node} is in {culprit.pod.status}{others}"
    else:
        culprit = max(replaced, key=lambda instance: _stuck_since(instance.pod) or 0)
        problem = (
            f"{pluralize(len(replaced), 'pod')} ended without starting, "
            f"last {culprit.pod.name} on {culprit.pod.node}, with {culprit.pod.status}"
        )
    pod, length = culprit.pod, duration(now - since)
    detail = (pod.reason or "").removeprefix(pod.status).lstrip(": ")
    return job_finding(
        NOT_STARTING.id,
        job,
        f"not starting {length}: {detail or pod.status}",
        f"has not started for {length}: {problem}" + (f": {detail}" if detail else "."),
        since=since,
        culprit=culprit,
        concerned=overdue or replaced,
        pods=[instance.pod.name for instance in overdue or replaced],
        reason=f"{pod.status}: {detail}" if detail else pod.status,
    )


NOT_STARTING: Rule = Rule(id="job-not-starting", judge=_judge, explains=SYMPTOMS | {"job-pending"})
