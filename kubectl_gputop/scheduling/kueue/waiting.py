"""Why Kueue holds a job that exists. Its own words lead, and our model adds the numbers."""

import re
from collections.abc import Sequence

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.failures.evictions import job_events
from kubectl_gputop.failures.stops import stop_clue
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KUEUE, KUEUE_LABEL, KUEUE_PRIORITY_LABEL, QueueEntry
from kubectl_gputop.model.scheduling import queued, with_headroom
from kubectl_gputop.model.units import duration
from kubectl_gputop.scheduling.kueue.admission import LOCAL_QUEUES, KueueModel, QueueRequest

_WORKLOADS = f"workloads.{KUEUE}"


def explain_wait(snapshot: Snapshot, lookups: Lookups, job: Job, gang: Sequence[PodSet]) -> Explanation | None:
    """Return why Kueue holds the job, or None if it does not."""
    if entry := job.queue_entry:
        return _explain_entry(snapshot, lookups, entry, gang) if entry.waiting else None
    is_labelled = KUEUE_LABEL in job.labels or any(KUEUE_LABEL in instance.pod.labels for instance in job.instances)
    is_held = job.queued or job.status is Status.SUSPENDED  # Kueue holds a job by suspending it or gating its pods.
    if is_labelled and is_held and lookups.is_served(KUEUE, "Workload"):
        return _explain_missing_entry(snapshot, lookups, job, gang)
    return None


def explain_deactivation(snapshot: Snapshot, job: Job) -> Explanation | None:
    if not (entry := job.queue_entry) or entry.active:
        return None
    activate = kubectl("patch", *_target(entry), "--type=merge", "-p", '{"spec":{"active":true}}')
    if not (stop := entry.deactivation):
        summary = f"Its Workload {entry.name} is deactivated, so Kueue will not admit it."
        return Explanation(cause=Cause.SUSPENDED, summary=summary, next_steps=(activate,))
    clue, reason = stop_clue(stop), stop.message.partition(" due to ")[2]
    return Explanation(
        cause=Cause.DEADLINE if clue.meaning is Cause.DEADLINE else Cause.SUSPENDED,
        summary=f"Kueue deactivated it {duration(snapshot.now - stop.time)} ago, due to {reason}. It will not resume.",
        evidence=(clue.as_evidence(),),
        next_steps=(activate,),
    )


def _target(entry: QueueEntry) -> tuple[str, ...]:
    return _WORKLOADS, "-n", entry.namespace, entry.name


def _explain_missing_entry(snapshot: Snapshot, lookups: Lookups, job: Job, gang: Sequence[PodSet]) -> Explanation:
    describe, held = (LOCAL_QUEUES, "-n", job.namespace, job.queue or ""), f"Held for Kueue's queue {job.queue}"
    if job.is_hopeless:
        return queued(f"{held}, which can never admit it: {job.reason}.", f"workloadpriorityclasses.{KUEUE}")
    warnings = (event for event in job_events(snapshot, lookups, job) if event.is_warning)
    if lookups.queue_entries(job.namespace) is None:
        summary = f"{held}. Its Workload could not be read."
    elif event := next((event for event in warnings if "kueue" in event.source or "Workload" in event.reason), None):
        evidence = [Evidence(source="event", text=str(event), time=event.time)]
        return queued(f"{held}, which makes no Workload for it: {event.message}.", *describe, evidence=evidence)
    elif (priority := job.labels.get(KUEUE_PRIORITY_LABEL)) and lookups.priority_classes(of_kueue=True) is None:
        summary = f"{held}. It has no Workload, and gets none unless WorkloadPriorityClass {priority} exists."
    else:
        summary = f"{held}. It has no Workload yet."
    request = QueueRequest(namespace=job.namespace, queue=job.queue or "", gang=gang)
    return with_headroom(queued(summary, *describe), KueueModel(lookups, snapshot.cluster).admit(request))


def _explain_entry(snapshot: Snapshot, lookups: Lookups, entry: QueueEntry, gang: Sequence[PodSet]) -> Explanation:
    evidence = [Evidence(source="queue", text=entry.verdict, time=entry.since)] if entry.verdict else []
    words = re.sub(r"couldn't assign flavors to pod set \S+ ", "", entry.verdict or "").rstrip(".")
    if entry.has_quota:
        summary = f"Kueue's queue {entry.queue} has reserved its quota, but {words or 'has not admitted it'}."
    elif entry.is_hopeless:
        summary = f"Kueue's queue {entry.queue} can never admit it: {words}."
    elif entry.requeue_at and entry.requeue_at > snapshot.now:
        summary = f"Kueue will put it back into queue {entry.queue} in {duration(entry.requeue_at - snapshot.now)}."
    else:
        return _explain_turn(snapshot, lookups, entry, gang, words, evidence)
    return queued(summary, *_target(entry), evidence=evidence)


def _explain_turn(
    snapshot: Snapshot,
    lookups: Lookups,
    entry: QueueEntry,
    gang: Sequence[PodSet],
    words: str,
    evidence: list[Evidence],
) -> Explanation:
    position = lookups.queue_position(entry.namespace, entry)
    summary = f"In Kueue's queue {entry.queue}" + ("" if position is None else f", at position {position}")
    is_about_eviction = entry.eviction and entry.verdict == entry.eviction.message
    summary += f": {words}." if words and not is_about_eviction else "."
    request = QueueRequest(
        namespace=entry.namespace,
        queue=entry.queue or "",
        gang=gang,
        priority=entry.priority,
        created_at=entry.created_at,
    )
    headroom = KueueModel(lookups, snapshot.cluster).admit(request)
    if not (words or headroom.obstacle):
        others = (other for other in lookups.queue_entries(entry.namespace) or () if other.queue == entry.queue)
        first = min((entry, *(other for other in others if other.is_in_line)), key=lambda other: other.order)
        ahead = "" if first is entry else f", and job {first.job_name} is ahead of it ({first.reason})"
        summary += f" Kueue has not looked at it yet{ahead}."
    return with_headroom(queued(summary, *_target(entry), evidence=evidence), headroom)
