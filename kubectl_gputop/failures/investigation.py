"""Gathers the clues that a failed job's statuses lack: logs, Events and XIDs."""

from functools import partial

from msgspec.structs import replace

from kubectl_gputop.analysis.history import HistoryReader
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.failures.attempts import Attempt, Participant, last_attempt
from kubectl_gputop.failures.clues import Clue
from kubectl_gputop.failures.diagnosis import diagnose
from kubectl_gputop.failures.evictions import job_events, preemptor_of
from kubectl_gputop.failures.logs import find_clues
from kubectl_gputop.failures.stops import event_clues
from kubectl_gputop.failures.suspects import origin_of
from kubectl_gputop.failures.wording import describe
from kubectl_gputop.failures.xids import xid_clues
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.explanations import Cause, Explanation, kubectl
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.ownership import find_owner
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import DAY, join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import gather, spawn

MAX_LOGS = 64


def explain_failure(snapshot: Snapshot, history: History, lookups: Lookups, job: Job) -> Explanation | None:
    """Return None for a job that has not failed and is not restarting."""
    if job.status is Status.FAILED and (stop := lookups.stop_reason(job)):
        job = replace(job, stop_reasons=(*job.stop_reasons, stop))
    if not (attempt := last_attempt(job, snapshot.now)):
        return None
    events, xids = spawn(job_events, snapshot, lookups, job), spawn(_xids, snapshot, history, lookups, attempt)
    attempt = _with_logs(lookups, attempt)
    of_events = (clue for clue in event_clues(job, events.result()) if clue.time >= attempt.start)
    attempt = replace(attempt, clues=(*attempt.clues, *of_events, *xids.result()))
    diagnosis = diagnose(attempt)
    preemptor = preemptor_of(snapshot, lookups, diagnosis.clue) if diagnosis.clue else None
    explanation = describe(job, attempt, diagnosis, snapshot.now, preemptor)
    is_own_fault = explanation.cause in (Cause.HOST_OOM, Cause.GPU_OOM, Cause.SHM, Cause.PREEMPTED, Cause.DEADLINE)
    return explanation if is_own_fault else _with_node(snapshot, lookups, job, explanation)


def _with_node(snapshot: Snapshot, lookups: Lookups, job: Job, explanation: Explanation) -> Explanation:
    """Add what else speaks against the node on which the job failed first."""
    if not (node := explanation.node):
        return explanation
    own, failed_pods = {instance.pod.uid for instance in job.instances}, lookups.failed_pods(node)
    others = {
        f"{pod.namespace}/{pod.owner.name if pod.owner else pod.name}"
        for pod in (snapshot.state.pods if failed_pods is None else failed_pods)
        if (pod.node, pod.phase) == (node, "Failed") and pod.gpu_request and pod.uid not in own
        if (pod.ended_at or 0) > snapshot.now - DAY and not pod.stop_reasons and pod.failure != "OOMKilled"
        if origin_of(replace(job, namespace=pod.namespace, name=pod.name, owner=_owner_of(pod))) != origin_of(job)
    }
    if len(others) < 2:
        return explanation
    summary = f"{len(others)} other jobs failed on {node} in the last day: {join_truncated(sorted(others))}."
    steps = (*explanation.next_steps, kubectl("gputop", "events", "-A", "--node", node))
    return replace(explanation, summary=f"{explanation.summary} {summary}", next_steps=steps)


def _owner_of(pod: Pod) -> str | None:
    owner = find_owner([pod], None, None)
    return owner.name if owner else None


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
    lacks_logs = not all(participant.log_read for participant in read)
    why_no_logs = lookups.why_no_logs() if lacks_logs else f"the limit is {MAX_LOGS} pods"
    return replace(attempt, participants=(*read, *ordered[MAX_LOGS:]), why_no_logs=why_no_logs)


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
    found = find_clues(pod.name, log, termination.finished_at if termination else None)
    clues = (clue for clue in found if clue.time >= start)
    return replace(participant, clues=(*participant.clues, *clues), log_read=True)
