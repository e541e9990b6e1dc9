"""`why`: the cause of a job's present state."""

import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.accounting.job_history import JobLedger
from kubectl_gputop.accounting.periods import InstanceKey
from kubectl_gputop.analysis.selection import Selection, select_jobs
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.view import select
from kubectl_gputop.commands.job import JobQuery, judge_jobs
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.failures.deleted import explain_deleted, job_in_events
from kubectl_gputop.failures.evictions import with_eviction
from kubectl_gputop.failures.investigation import explain_failure
from kubectl_gputop.model.errors import GputopError, NotFoundError
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl, stacks_command, stacks_hint
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import POD, Job, Status
from kubectl_gputop.model.ledger import PastSource, PodRecord
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.timeline import EventType, TimelineEntry
from kubectl_gputop.model.units import DAY, HOUR, duration
from kubectl_gputop.model.vitals import Vitals
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.containers import CPU_STARVED
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.hang import HUNG
from kubectl_gputop.rules.subjects import worker_instances
from kubectl_gputop.rules.underused import UNDERUSED
from kubectl_gputop.running.progress import read_progress
from kubectl_gputop.running.stacks import read_stacks
from kubectl_gputop.running.verdict import setback, verdict_of
from kubectl_gputop.running.vitals import latest_vitals, read_vitals
from kubectl_gputop.scheduling.waiting import explain_wait
from kubectl_gputop.threads import spawn

_DELETED_SECONDS = 7 * DAY


class ExplainedJob(Result, frozen=True, kw_only=True):
    job: Job | None = None
    explanation: Explanation = Explanation(cause=Cause.UNKNOWN, summary="")


def why_request(selection: Selection) -> SnapshotRequest:
    return replace(JobQuery(selection=selection).snapshot_request(), with_scheduling=True)


def explain_job(
    snapshot: Snapshot,
    past: PastSource,
    lookups: Lookups,
    selection: Selection,
    gpu_resources: tuple[str, ...] = (),
    with_stacks: bool = False,
) -> ExplainedJob:
    try:
        (job,) = select_jobs(snapshot.jobs, snapshot.state.nodes, selection)
    except NotFoundError as error:
        return _explain_deleted(JobLedger(past, snapshot, _DELETED_SECONDS, gpu_resources), lookups, selection, error)
    # Samples matter only to a job that runs, so only then is their absence worth a warning.
    header = snapshot.header(job.namespace, snapshot.state.warnings)
    if (explanation := explain_standstill(snapshot, past, lookups, job)) is None:
        ctx = RuleContext(select(snapshot, selection), past)
        job, header, explanation = _explain_running(ctx, lookups, job)
    if with_stacks:
        explanation = _with_stacks(explanation, job, lookups)
    return ExplainedJob(header=lookups.completed(header), job=job, explanation=explanation)


def _explain_running(ctx: RuleContext, lookups: Lookups, job: Job) -> tuple[Job, Header, Explanation]:
    runs = bool(job.allocated) and not job.finished
    pending = (spawn(read_vitals, ctx, job), spawn(read_progress, job, lookups, ctx.now)) if runs else None
    judged = judge_jobs(ctx, JobQuery(selection=ctx.view.selection))
    job, header = judged.jobs[0], judged.header
    if pending is None:
        return job, header, _explain_progress(job, header, None, ctx.snapshot.jobs)
    try:
        vitals = pending[0].result()
    except GputopError as error:
        vitals = latest_vitals(ctx, job)
        header = header.with_warnings(ReportWarning(WarningCode.HISTORY_FAILED, f"its history is unknown: {error}"))
    explanation = _explain_progress(job, header, vitals, ctx.snapshot.jobs)
    return job, header, replace(explanation, vitals=vitals, progress=pending[1].result())


def _with_stacks(explanation: Explanation, job: Job, lookups: Lookups) -> Explanation:
    """Add the stacks. In a job of more pods than are read, the pod that a finding names comes first."""
    running = (instance for instance in worker_instances(job) or job.instances if instance.pod.phase == "Running")
    pods = sorted((instance.pod for instance in running), key=lambda pod: pod.name != explanation.pod)
    steps = tuple(step for step in explanation.next_steps if step != stacks_command(job))
    return replace(explanation, stacks=read_stacks(pods, lookups), next_steps=steps)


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
    fault = _last_fault(ledger, job, list(records.values()))
    explanation = explain_deleted(snapshot, lookups, job, list(records.values()), fault)
    header = snapshot.header(job.namespace, snapshot.state.warnings)
    return ExplainedJob(header=lookups.completed(header), job=job, explanation=explanation)


def _last_fault(ledger: JobLedger, job: Job, records: Sequence[PodRecord]) -> TimelineEntry | None:
    """Return the fault of a node to which `events` ties the failure of a deleted job's last run."""
    from kubectl_gputop.commands.events import EventsQuery, read_events

    if not any(record.outcome == "Failed" for record in records):
        return None
    snapshot, end = ledger.snapshot, max(record.last_at for record in records)
    query = EventsQuery(
        start=end - 2 * HOUR,
        end=min(end + HOUR, snapshot.now),
        namespace=job.namespace,
        job_name=job.name,
        gpu_resources=ledger.gpu_resources,
    )
    with contextlib.suppress(NotFoundError):
        timeline = read_events(ledger.source, lambda: snapshot.state, lambda: snapshot.now, query, lambda _: None)
        last = next((entry for entry in reversed(timeline.entries) if entry.type.startswith("job-")), None)
        return last.fault if last and last.type is EventType.JOB_FAILED else None
    return None


def _explain_progress(job: Job, header: Header, vitals: Vitals | None, all_jobs: Sequence[Job]) -> Explanation:
    findings = [finding for finding in job.findings if not finding.exempted_by]
    if found := [finding for finding in findings if finding.severity is not Severity.UNKNOWN]:
        return _explain_findings(job, found, vitals, all_jobs)
    if job.status is Status.SUCCEEDED:
        ago = f" {duration(header.now - job.finished_at)} ago" if job.finished_at else ""
        return Explanation(cause=Cause.NONE, summary=f"Succeeded{ago}.")
    if not job.uses_gpus:
        return Explanation(cause=Cause.NONE, summary=f"{job.status}. It asks for no GPUs.")
    if findings or vitals is None or job.usage.duty_percent is None or not header.complete:
        reason = findings[0].message if findings else "Some of its GPUs or their metrics cannot be seen."
        doctor = kubectl("gputop", "doctor", "-n", job.namespace)
        return Explanation(cause=Cause.UNKNOWN, summary=f"{job.status}. {reason}", next_steps=(doctor,))
    sentence, is_worrying = verdict_of(vitals)
    steps = (stacks_command(job),) if setback(vitals) else ()
    return Explanation(cause=Cause.NONE, summary=sentence, is_worrying=is_worrying, next_steps=steps)


def _explain_findings(job: Job, findings: list[Finding], vitals: Vitals | None, all_jobs: Sequence[Job]) -> Explanation:
    first, summary = findings[0], findings[0].message.removesuffix(stacks_hint(job))
    # These say nothing of how the job is doing now.
    is_aside = first.severity is Severity.INFO and first.id not in (HUNG.id, CPU_STARVED.id)
    if is_aside and vitals and vitals.mean_duty_percent is not None and (first.id != UNDERUSED.id or setback(vitals)):
        summary = verdict_of(vitals).sentence
    culprit = next((instance for instance in job.instances if instance.pod.name == first.pod), None)
    steps = [kubectl("gputop", "job", job.name_among(all_jobs), "-n", job.namespace, "--since", "1h")]
    if first.pod:
        steps.insert(0, kubectl("logs", "-n", job.namespace, first.pod, "--tail", "100"))
    if first.id == HUNG.id:
        steps.insert(0, stacks_command(job))
    return Explanation(
        cause=first.id,
        summary=summary,
        pod=first.pod,
        node=first.node,
        rank=culprit.rank if culprit else None,
        evidence=tuple(
            Evidence(source="finding", text=f"{finding.id}: {finding.message}", pod=finding.pod, time=finding.since)
            for finding in findings
            if not finding.message.startswith(summary)
        ),
        next_steps=tuple(steps),
    )
