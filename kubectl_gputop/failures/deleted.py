"""Says what is still known about a job that has been deleted."""

from collections.abc import Collection, Sequence

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.failures.clues import DISRUPTIONS
from kubectl_gputop.failures.evictions import disruption_in_words, job_events
from kubectl_gputop.failures.stops import event_clues
from kubectl_gputop.failures.xids import xid_cause
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.jobs import GroupKind, Job, Status
from kubectl_gputop.model.ledger import PodRecord
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.timeline import TimelineEntry
from kubectl_gputop.model.units import duration, pluralize

_SUCCESSES = ("Completed", "AllJobsCompleted", "Succeeded")
_FAILURES = ("BackoffLimitExceeded", "PodFailurePolicy", "FailedJobs", "ReachedMaxRestarts", "Failed")
_STARTS = ("Scheduled", "Started", "Resumed")
_SHOWN_EVENTS = 4


def job_in_events(
    snapshot: Snapshot, lookups: Lookups, selection: Selection, kinds: Collection[GroupKind]
) -> Job | None:
    """Return the job of this name that the newest Event is about, if that object no longer exists."""
    existing_pods = {pod.uid for pod in snapshot.state.pods}
    wanted = {kind.kind: kind for kind in reversed(list(kinds)) if not selection.kind or kind.matches(selection.kind)}
    for event in lookups.events(selection.namespace, f"involvedObject.name={selection.job_name}") or ():
        kind = wanted.get(event.subject_kind)
        if kind and event.subject_name == selection.job_name and event.subject_uid not in existing_pods:
            uid, name = event.subject_uid, event.subject_name
            return Job(namespace=event.namespace, name=name, kind=kind, uid=uid, status=Status.DELETED)
    return None


def explain_deleted(
    snapshot: Snapshot, lookups: Lookups, job: Job, records: Sequence[PodRecord], fault: TimelineEntry | None
) -> Explanation:
    """`fault` is what happened to one of its nodes just before its last failure."""
    events = job_events(snapshot, lookups, job)
    cause, outcome = _outcome(snapshot, lookups, job, events, records)
    steps = [kubectl("gputop", "job", job.name, "-n", job.namespace, "--since", "7d")] if records else []
    node = None
    if fault and fault.node and cause is Cause.UNKNOWN:
        cause, node = xid_cause(fault.xid) or cause, fault.node
        outcome = f"It had failed just after a fault on {node}: {fault.text}."
        steps.insert(0, kubectl("gputop", "events", "-n", job.namespace, "--node", node, "--since", "7d"))
    sentences = ["It has been deleted.", outcome]
    if records:
        hours, ago = (
            sum(record.hours.held for record in records),
            snapshot.now - max(record.last_at for record in records),
        )
        held = f"{pluralize(len(records), 'pod')} of it held {hours:,.1f} GPU-hours"
        sentences.append(f"Prometheus shows that {held}, until about {duration(ago)} ago.")
    evidence = [
        Evidence(source="event", text=str(event), time=event.time)
        for event in sorted(events, key=lambda event: not event.is_warning)[:_SHOWN_EVENTS]
    ]
    summary = " ".join(sentences)
    return Explanation(cause=cause, summary=summary, node=node, evidence=tuple(evidence), next_steps=tuple(steps))


def _outcome(
    snapshot: Snapshot, lookups: Lookups, job: Job, events: Sequence[Event], records: Sequence[PodRecord]
) -> tuple[Cause, str]:
    own = [event for event in events if event.subject_uid == job.uid and event.subject_kind != "Pod"]
    if any(event.reason.removeprefix(job.kind.kind) in _SUCCESSES for event in own):
        return Cause.NONE, "It had succeeded."
    started_at = max((event.time or 0 for event in events if event.reason in _STARTS), default=0)
    if stop := next((clue for clue in event_clues(job, events) if clue.meaning and clue.time >= started_at), None):
        if stop.meaning in DISRUPTIONS:
            return Cause(stop.meaning.value), disruption_in_words(snapshot, lookups, stop)
        return Cause.DEADLINE, f"It was stopped at its deadline {duration(snapshot.now - stop.time)} ago."
    outcomes = [record.outcome for record in sorted(records, key=lambda record: record.last_at)]
    if any(event.reason.removeprefix(job.kind.kind) in _FAILURES for event in own) or outcomes[-1:] == ["Failed"]:
        return Cause.UNKNOWN, "It had failed, and the logs that would tell why went with its pods."
    if set(outcomes) == {"Succeeded"}:
        return Cause.NONE, "Its pods had succeeded."
    return Cause.UNKNOWN, "How it ended is no longer known."
