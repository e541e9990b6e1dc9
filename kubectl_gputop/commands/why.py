"""`why`: the cause of a job's present state."""

import contextlib

from msgspec.structs import replace

from kubectl_gputop.accounting.job_history import JobLedger
from kubectl_gputop.accounting.periods import InstanceKey
from kubectl_gputop.analysis.selection import Selection, select_jobs
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.commands.job import JobQuery, list_jobs
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.failures.deleted import explain_deleted, job_in_events
from kubectl_gputop.failures.evictions import with_eviction
from kubectl_gputop.failures.investigation import explain_failure
from kubectl_gputop.model.errors import NotFoundError
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import POD, Job, Status
from kubectl_gputop.model.ledger import PastSource, PodRecord
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.units import DAY, duration, pluralize
from kubectl_gputop.scheduling.waiting import explain_wait

_DELETED_SECONDS = 7 * DAY


class ExplainedJob(Result, frozen=True, kw_only=True):
    job: Job | None = None
    explanation: Explanation = Explanation(cause=Cause.UNKNOWN, summary="")


def why_request(selection: Selection) -> SnapshotRequest:
    return replace(JobQuery(selection=selection).snapshot_request(), with_scheduling=True)


def explain_job(
    snapshot: Snapshot, past: PastSource, lookups: Lookups, selection: Selection, gpu_resources: tuple[str, ...] = ()
) -> ExplainedJob:
    try:
        (job,) = select_jobs(snapshot.jobs, snapshot.state.nodes, selection)
    except NotFoundError as error:
        return _explain_deleted(JobLedger(past, snapshot, _DELETED_SECONDS, gpu_resources), lookups, selection, error)
    # Samples matter only to a job that runs, so only then is their absence worth a warning.
    header = snapshot.header(job.namespace, snapshot.state.warnings)
    if (explanation := explain_standstill(snapshot, past, lookups, job)) is None:
        judged = list_jobs(snapshot, past, JobQuery(selection=selection))
        job, header = judged.jobs[0], judged.header
        explanation = _explain_progress(job, header)
    return ExplainedJob(header=lookups.completed(header), job=job, explanation=explanation)


def explain_standstill(snapshot: Snapshot, history: History, lookups: Lookups, job: Job) -> Explanation | None:
    """Explain a job that waits, has failed or keeps restarting. Return None for any other."""
    if not job.finished and (waiting := explain_wait(snapshot, lookups, job)):
        return with_eviction(snapshot, lookups, job, waiting)
    return explain_failure(snapshot, history, lookups, job)


def _explain_deleted(
    ledger: JobLedger, lookups: Lookups, selection: Selection, not_found: NotFoundError
) -> ExplainedJob:
    """Explain a job that only Events or Prometheus remember, or raise `not_found`."""
    snapshot = ledger.snapshot
    records: dict[InstanceKey, PodRecord] = {}
    job = job_in_events(snapshot, lookups, selection, [POD, *(adapter.name for adapter in KINDS.values())])
    if snapshot.metrics.history_seconds and not any(pod.name == selection.job_name for pod in snapshot.state.pods):
        with contextlib.suppress(NotFoundError):
            recorded = ledger.of_deleted_job(
                replace(selection, namespace=job.namespace) if job else selection, not_found
            )
            job, records = job or replace(recorded.job, instances=()), recorded.records or {}
    if job is None:
        raise not_found
    explanation = explain_deleted(snapshot, lookups, job, list(records.values()))
    header = snapshot.header(job.namespace, snapshot.state.warnings)
    return ExplainedJob(header=lookups.completed(header), job=job, explanation=explanation)


def _explain_progress(job: Job, header: Header) -> Explanation:
    findings = [finding for finding in job.findings if not finding.exempted_by]
    if found := [finding for finding in findings if finding.severity is not Severity.UNKNOWN]:
        return _explain_findings(job, found)
    if job.status is Status.SUCCEEDED:
        ago = f" {duration(header.now - job.finished_at)} ago" if job.finished_at else ""
        return Explanation(cause=Cause.NONE, summary=f"Succeeded{ago}.")
    if not job.uses_gpus:
        return Explanation(cause=Cause.NONE, summary=f"{job.status}. It asks for no GPUs.")
    if findings or job.usage.duty_percent is None or not header.complete:
        reason = findings[0].message if findings else "Not all that its GPUs do can be seen."
        doctor = kubectl("gputop", "doctor", "-n", job.namespace)
        return Explanation(cause=Cause.UNKNOWN, summary=f"{job.status}. {reason}", next_steps=(doctor,))
    gpus = pluralize(job.usage.reporting, "GPU")
    return Explanation(
        cause=Cause.NONE, summary=f"Running on {gpus} at {job.usage.duty_percent:.0f}% duty, with no finding."
    )


def _explain_findings(job: Job, findings: list[Finding]) -> Explanation:
    first = findings[0]
    culprit = next((instance for instance in job.instances if instance.pod.name == first.pod), None)
    steps = [kubectl("gputop", "job", job.full_name, "-n", job.namespace, "--since", "1h")]
    if first.pod:
        steps.insert(0, kubectl("logs", "-n", job.namespace, first.pod, "--tail", "100"))
    return Explanation(
        cause=first.id,
        summary=first.message,
        pod=first.pod,
        node=first.node,
        rank=culprit.rank if culprit else None,
        evidence=tuple(
            Evidence(source="finding", text=f"{finding.id}: {finding.message}", pod=finding.pod, time=finding.since)
            for finding in findings[1:]
        ),
        next_steps=tuple(steps),
    )
