"""Finds out why a job has failed or keeps restarting, and which pod failed first."""

from msgspec.structs import replace

from kubectl_gputop.analysis.history import HistoryReader
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.collect.pod_logs import with_logs
from kubectl_gputop.failures.attempts import last_attempt
from kubectl_gputop.failures.clues import Attempt, Clue
from kubectl_gputop.failures.events import event_clues
from kubectl_gputop.failures.wording import describe
from kubectl_gputop.failures.xids import xid_clues
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.explanations import Explanation
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import spawn


def explain_failure(snapshot: Snapshot, history: History, lookups: Lookups, job: Job) -> Explanation | None:
    """Returns None for a job that has not failed and is not restarting."""
    if not (attempt := last_attempt(job, snapshot.now)):
        return None
    events = spawn(lookups.events, job.namespace)
    xids = spawn(_xids, snapshot, history, lookups, attempt)
    attempt = with_logs(lookups, attempt)
    existing_pods = {pod.name for pod in snapshot.state.pods if pod.namespace == job.namespace}
    clues = (*attempt.clues, *event_clues(job, attempt, events.result() or (), existing_pods), *xids.result())
    return describe(job, replace(attempt, clues=clues), snapshot.now)


def _xids(snapshot: Snapshot, history: History, lookups: Lookups, attempt: Attempt) -> list[Clue]:
    try:
        return list(xid_clues(HistoryReader(history, snapshot), attempt, snapshot.now))
    except GputopError as error:
        lookups.warn(ReportWarning(WarningCode.HISTORY_FAILED, f"XIDs at the time of the failure are unknown: {error}"))
        return []
