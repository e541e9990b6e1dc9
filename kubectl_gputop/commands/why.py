"""`why`: the cause of a job's present state."""

from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection, select_jobs
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.commands.job import JobQuery, list_jobs
from kubectl_gputop.failures.investigation import explain_failure
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.units import duration, pluralize
from kubectl_gputop.scheduling.waiting import explain_wait


class ExplainedJob(Result, frozen=True, kw_only=True):
    job: Job | None = None
    explanation: Explanation = Explanation(cause=Cause.UNKNOWN, summary="")


def why_request(selection: Selection) -> SnapshotRequest:
    return replace(JobQuery(selection=selection).snapshot_request(), with_scheduling=True)


def explain_job(snapshot: Snapshot, history: History, lookups: Lookups, selection: Selection) -> ExplainedJob:
    (job,) = select_jobs(snapshot.jobs, snapshot.state.nodes, selection)
    # Samples matter only to a job that runs, so only then is their absence worth a warning.
    header = snapshot.header(job.namespace, snapshot.state.warnings)
    explanation = None if job.finished else explain_wait(snapshot, lookups, job)
    explanation = explanation or explain_failure(snapshot, history, lookups, job)
    if explanation is None:
        judged = list_jobs(snapshot, history, JobQuery(selection=selection))
        job, header = judged.jobs[0], judged.header
        explanation = _explain_progress(job, header)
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
