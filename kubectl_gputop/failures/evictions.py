"""Says when a job lost its GPUs, why and to whom."""

import re

from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.failures.clues import Clue
from kubectl_gputop.failures.stops import last_disruption
from kubectl_gputop.model.events import Event, events_of
from kubectl_gputop.model.explanations import Cause, Explanation
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.units import duration

_UID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def job_events(snapshot: Snapshot, lookups: Lookups, job: Job) -> list[Event]:
    """Return the job's Events, the newest first."""
    existing_pods = {pod.name for pod in snapshot.state.pods if pod.namespace == job.namespace}
    return events_of(job, lookups.events(job.namespace) or (), existing_pods)


def preemptor_of(snapshot: Snapshot, lookups: Lookups, clue: Clue) -> str | None:
    """Return the job for which another was preempted. KAI names it, and Kueue and the scheduler give a uid."""
    if clue.meaning is not Cause.PREEMPTED:
        return None
    if named := re.search(r"(?:preempted|reclaimed) by .*?workload ([^\s/]+/[\w.-]*\w)", clue.text):
        return named[1]
    uids = set(re.findall(_UID, clue.text))
    for job in snapshot.cluster.jobs:
        if job.uid in uids or any(instance.pod.uid in uids for instance in job.instances):
            return f"job {job.path}"
    if not (queue := re.search(r"preemptor path: \S*?([^\s/;]+);", clue.text)):
        return None
    entry = next((entry for entry in lookups.queue_entries(None) or () if entry.uid in uids), None)
    return f"job {entry.namespace}/{entry.job_name}" if entry else f"a job of ClusterQueue {queue[1]}"


def disruption_in_words(snapshot: Snapshot, lookups: Lookups, clue: Clue) -> str:
    """Return a sentence such as `Preempted 5m ago for job nlp/urgent.`"""
    when = f"{duration(snapshot.now - clue.time)} ago"
    if clue.meaning is not Cause.PREEMPTED:
        return f"Evicted {when}: {(clue.text.partition(': ')[2] or clue.text).rstrip('.')}."
    preemptor = preemptor_of(snapshot, lookups, clue)
    reason = re.search(r" due to ([^;]+)", clue.text)
    return (
        f"Preempted {when}" + (f" for {preemptor}" if preemptor else "") + (f", due to {reason[1]}." if reason else ".")
    )


def with_eviction(snapshot: Snapshot, lookups: Lookups, job: Job, waiting: Explanation) -> Explanation:
    """Begin the explanation of a wait with the eviction that led to it, if there was one."""
    if job.queue_entry and not job.queue_entry.active:  # Its deactivation is the explanation.
        return waiting
    if not (clue := last_disruption(job, job_events(snapshot, lookups, job))):
        return waiting
    others = (fact for fact in waiting.evidence if fact.text not in clue.text)
    summary = f"{disruption_in_words(snapshot, lookups, clue)} {waiting.summary}"
    return replace(waiting, summary=summary, evidence=(clue.as_evidence(), *others))
