"""`wait`: whether a job has reached a state, has failed or has a finding."""

from enum import Enum, auto

from msgspec import Struct

from kubectl_gputop.analysis.selection import Selection, select_jobs
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.commands.job import JobQuery, list_jobs
from kubectl_gputop.commands.why import ExplainedJob
from kubectl_gputop.model.errors import NotFoundError
from kubectl_gputop.model.explanations import Cause, Explanation
from kubectl_gputop.model.findings import Severity
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.rules.evaluation import Evaluator


class Outcome(Enum):
    WAITING = auto()
    REACHED = auto()
    FAILED = auto()
    DELETED = auto()


class WaitQuery(Struct, frozen=True, kw_only=True):
    selection: Selection
    until_running: bool = False
    failing: tuple[Severity, ...] = ()
    """The severities of the findings that end the wait. Without any, no samples are read."""

    def snapshot_request(self) -> SnapshotRequest:
        if self.failing:
            return JobQuery(selection=self.selection).snapshot_request()
        return SnapshotRequest(selection=self.selection, needs=None)


class WaitResult(ExplainedJob, frozen=True, kw_only=True):
    """The job's state. The summary has no figure that changes with time."""

    outcome: Outcome = Outcome.WAITING


class JobWatch:
    """Judges the job in each snapshot. It remembers the job, so that it can tell a deletion or a namesake."""

    def __init__(self, query: WaitQuery) -> None:
        self._query = query
        self._last: Job | None = None

    def judge(self, snapshot: Snapshot, history: History, evaluate: Evaluator) -> WaitResult:
        query, last = self._query, self._last
        header, job = snapshot.header(query.selection.namespace, snapshot.warnings), self._find(snapshot)
        if last and (job is None or job.key != last.key):
            summary = f"{last.name} was deleted. It was last {last.status}, and how it ended is unknown."
            explanation = Explanation(cause=Cause.UNKNOWN, summary=summary)
            return WaitResult(header=header, job=last, explanation=explanation, outcome=Outcome.DELETED)
        assert job
        if query.failing and not job.finished:
            judged = list_jobs(snapshot, history, JobQuery(selection=query.selection), evaluate)
            header, job = judged.header, judged.jobs[0]
        self._last = job
        outcome, cause, summary = self._outcome(job)
        return WaitResult(
            header=header, job=job, explanation=Explanation(cause=cause, summary=summary), outcome=outcome
        )

    def _find(self, snapshot: Snapshot) -> Job | None:
        try:
            return select_jobs(snapshot.jobs, snapshot.state.nodes, self._query.selection)[0]
        except NotFoundError:
            if self._last is None:
                raise
            return None

    def _outcome(self, job: Job) -> tuple[Outcome, str, str]:
        if job.finished:
            has_failed = job.status is Status.FAILED
            cause = Cause.UNKNOWN if has_failed else Cause.NONE
            return Outcome.FAILED if has_failed else Outcome.REACHED, cause, f"{job.name} has {job.status.lower()}."
        if finding := next((finding for finding in job.findings if finding.severity in self._query.failing), None):
            return Outcome.FAILED, finding.id, finding.message
        pods = [instance.pod for instance in job.instances if instance.requested or not job.uses_gpus]
        current = [pod for pod in pods if not pod.finished]
        stuck = next((pod for pod in current if pod.node and pod.status != "Running"), None)
        if job.status is Status.RUNNING and current and not stuck:
            return (
                Outcome.REACHED if self._query.until_running else Outcome.WAITING,
                Cause.NONE,
                f"{job.name} is running.",
            )
        state = "it is queued" if job.queued else f"it is {job.status}"
        state = f"its pod {stuck.name} shows {stuck.status}" if stuck else state
        return Outcome.WAITING, Cause.UNKNOWN, f"{job.name} does not run: {state}."
