"""Finds the clues in a failed job's Events, which are all that is left of a pod that was deleted."""

from collections.abc import Collection, Iterable, Iterator

from kubectl_gputop.failures.attempts import CAUSES_BY_REASON
from kubectl_gputop.failures.clues import Attempt, Clue
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pod_names import is_named_after


def event_clues(job: Job, attempt: Attempt, events: Iterable[Event], existing_pods: Collection[str]) -> Iterator[Clue]:
    """Yield a clue for each of the attempt's Events. `existing_pods` names the pods of all jobs in the namespace."""
    pods = {participant.instance.pod.uid: participant.instance.pod for participant in attempt.participants}
    for event in events:
        if event.time is None or event.time < attempt.start:
            continue
        pod_name = event.subject_name if event.subject_kind == "Pod" else None
        if pod := pods.get(event.subject_uid):
            took_effect = pod.phase == "Failed" or pod.terminating
        elif event.subject_uid == job.uid:
            took_effect = event.reason == "DeadlineExceeded"
        elif pod_name and pod_name not in existing_pods and is_named_after(pod_name, job.name):
            took_effect = event.time <= (job.finished_at or attempt.end) + 1
        else:
            continue
        cause = CAUSES_BY_REASON.get(event.reason) if took_effect else None
        if cause or event.is_warning:
            yield Clue(meaning=cause, source="event", text=str(event), time=event.time, pod=pod_name)
