"""Finds a failed job's Events, which are all that is left of a pod that was deleted."""

import re
from collections.abc import Collection, Iterable, Iterator

from kubectl_gputop.failures.attempts import Attempt
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.failures import Clue
from kubectl_gputop.model.jobs import Job

_POD_CAUSES = {"Preempted": Cause.PREEMPTED, "Evicted": Cause.EVICTED, "TaintManagerEviction": Cause.EVICTED}
# What controllers add to a job's name: a role and an index, or random letters, or both.
_POD_SUFFIX = re.compile(r"(-(master|worker|launcher|chief|node))?(-\d{1,6}){0,2}(-[b-df-hj-np-tv-z2-9]{5})?")


def event_clues(job: Job, attempt: Attempt, events: Iterable[Event], existing_pods: Collection[str]) -> Iterator[Clue]:
    """`existing_pods` has the names of the namespace's pods, whichever job they belong to."""
    pods = {participant.instance.pod.uid: participant.instance.pod for participant in attempt.participants}
    for event in events:
        if event.time is None or event.time < attempt.start:
            continue
        if pod := pods.get(event.uid):
            has_ended = pod.phase == "Failed" or pod.terminating
            cause = _POD_CAUSES.get(event.reason) if has_ended else None
        elif event.uid == job.uid:
            cause = Cause.DEADLINE if event.reason == "DeadlineExceeded" else None
        elif event.kind == "Pod" and event.name not in existing_pods and _is_named_after(job, event.name):
            cause = _POD_CAUSES.get(event.reason) if event.time <= (job.finished_at or attempt.end) + 1 else None
        else:
            continue
        if cause or event.is_warning:
            pod_name = event.name if event.kind == "Pod" else None
            text = f"{event.reason}: {event.message}"
            yield Clue(meaning=cause, source="event", text=text, time=event.time, pod=pod_name)


def _is_named_after(job: Job, pod: str) -> bool:
    return pod.startswith(f"{job.name}-") and bool(_POD_SUFFIX.fullmatch(pod, len(job.name)))
