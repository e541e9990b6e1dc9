"""Gathers the clues that a failed job's statuses lack: logs, Events and XIDs."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from kubectl_gputop.analysis.history import HistoryReader
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.failures.attempts import CAUSES_BY_REASON, Attempt, Clue, Participant, last_attempt
from kubectl_gputop.failures.logs import find_clues
from kubectl_gputop.failures.wording import describe
from kubectl_gputop.failures.xids import xid_clues
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.explanations import Explanation
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pod_names import is_named_after
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import gather, spawn

MAX_LOGS = 64


def explain_failure(snapshot: Snapshot, history: History, lookups: Lookups, job: Job) -> Explanation | None:
    """Return None for a job that has not failed and is not restarting."""
    if job.status is Status.FAILED and (stop := lookups.stop_reason(job)):
        job = replace(job, stop_reasons=(*job.stop_reasons, stop))
    if not (attempt := last_attempt(job, snapshot.now)):
        return None
    events, xids = spawn(lookups.events, job.namespace), spawn(_xids, snapshot, history, lookups, attempt)
    attempt = _with_logs(lookups, attempt)
    existing_pods = {pod.name for pod in snapshot.state.pods if pod.namespace == job.namespace}
    clues = (*attempt.clues, *_event_clues(job, attempt, events.result() or (), existing_pods), *xids.result())
    return describe(job, replace(attempt, clues=clues), snapshot.now)


def _xids(snapshot: Snapshot, history: History, lookups: Lookups, attempt: Attempt) -> list[Clue]:
    try:
        return list(xid_clues(HistoryReader(history, snapshot), attempt, snapshot.now))
    except GputopError as error:
        lookups.warn(ReportWarning(WarningCode.HISTORY_FAILED, f"XIDs at the time of the failure are unknown: {error}"))
        return []


def _with_logs(lookups: Lookups, attempt: Attempt) -> Attempt:
    ordered = sorted(attempt.participants, key=_reading_order)
    if len(ordered) > MAX_LOGS:
        message = f"only the logs of {MAX_LOGS} of {len(ordered)} pods were read."
        lookups.warn(ReportWarning(WarningCode.LOGS_PARTIAL, message))
    read = gather(partial(_with_log, lookups, attempt.start), ordered[:MAX_LOGS])
    return replace(attempt, participants=(*read, *ordered[MAX_LOGS:]))


def _reading_order(participant: Participant) -> tuple[bool, float]:
    """Put the likeliest culprits first: the pods whose status gives a cause, and then those that exited first."""
    exited_at = participant.termination.finished_at if participant.termination else float("inf")
    return not any(clue.meaning for clue in participant.clues), exited_at


def _with_log(lookups: Lookups, start: float, participant: Participant) -> Participant:
    pod, termination = participant.instance.pod, participant.termination
    if not (termination or pod.has_started):
        return participant
    container = termination.container if termination else next(iter(pod.gpu_request.containers), None)
    if (log := lookups.log_tail(pod, container, bool(termination and termination.previous))) is None:
        return participant
    clues = (clue for clue in find_clues(pod.name, log) if clue.time >= start)
    return replace(participant, clues=(*participant.clues, *clues), log_read=True)


def _event_clues(job: Job, attempt: Attempt, events: Iterable[Event], existing_pods: Collection[str]) -> Iterator[Clue]:
    """Yield the attempt's Events, all that is left of a deleted pod. `existing_pods` names all of the namespace's."""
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
