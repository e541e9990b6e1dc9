"""`job-not-starting`: pods that were given a node, and that its kubelet does not start."""

from collections.abc import Iterator

from kubectl_gputop.failures.startup import unstarted_instances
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
    """Return when a pod was bound, or when it failed: a kubelet that restarts also rejects pods that have run."""
    return (pod.finished and pod.ended_at) or pod.bound_at


def _has_ended(instance: Instance) -> bool:
    return instance.pod.finished or instance.pod.terminating


def _not_starting(job: Job, now: float) -> Finding | None:
    if not (unstarted := unstarted_instances(job)):
        return None
    waiting = [instance for instance in unstarted if not _has_ended(instance)]
    if job.status is Status.PARTIAL:  # An init container often waits for the job's other pods.
        waiting = [instance for instance in waiting if not instance.pod.initializing]
    if not waiting and (job.status is Status.RUNNING or _waits_for_the_scheduler(job, now)):
        return None
    replaced = _replaced(job, unstarted)
    since = min(filter(None, (_stuck_since(instance.pod) for instance in (*waiting, *replaced))), default=now)
    return _finding(job, waiting, replaced, since, now) if now - since >= GRACE_SECONDS else None


def _replaced(job: Job, unstarted: list[Instance]) -> list[Instance]:
    """Return the instances that ended unstarted since a pod last started. The clock runs on across them."""
    last_start = max((instance.pod.bound_at or 0 for instance in job.instances if instance.pod.has_started), default=0)
    return [instance for instance in filter(_has_ended, unstarted) if (_stuck_since(instance.pod) or 0) >= last_start]


def _waits_for_the_scheduler(job: Job, now: float) -> bool:
    return any(now - (instance.pod.unscheduled_since or now) >= GRACE_SECONDS for instance in job.instances)


def _finding(job: Job, waiting: list[Instance], replaced: list[Instance], since: float, now: float) -> Finding:
    overdue = [instance for instance in waiting if now - (instance.pod.bound_at or now) >= GRACE_SECONDS]
    if overdue:
        culprit = overdue[0]
        others = f" ({len(overdue) - 1} more pods too)" if len(overdue) > 1 else ""
        problem = f"{culprit.pod.name} on {culprit.pod.node} is in {culprit.pod.status}{others}"
    else:
        culprit = max(replaced, key=lambda instance: _stuck_since(instance.pod) or 0)
        problem = (
            f"{pluralize(len(replaced), 'pod')} ended without starting, "
            f"last {culprit.pod.name} on {culprit.pod.node}, with {culprit.pod.status}"
        )
    pod, length = culprit.pod, duration(now - since)
    uids = {instance.pod.uid for instance in overdue or replaced}
    detail = (pod.reason or "").removeprefix(pod.status).lstrip(": ")
    return job_finding(
        NOT_STARTING.id,
        job,
        f"not starting {length}: {detail or pod.status}",
        f"has not started for {length}: {problem}" + (f": {detail}" if detail else "."),
        since=since,
        culprit=culprit,
        concerned=overdue or replaced,
        pods=[instance.pod.name for instance in job.instances if instance.pod.uid in uids],
        reason=f"{pod.status}: {detail}" if detail else pod.status,
    )


NOT_STARTING: Rule = Rule(id="job-not-starting", judge=_judge, explains=SYMPTOMS | {"job-pending"})
