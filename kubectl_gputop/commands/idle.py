"""`idle`: the jobs whose GPUs could be reclaimed."""

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.view import select
from kubectl_gputop.commands.job import JobList, JobTotals
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.context import NotApplicableError, RuleContext, RuleOptions
from kubectl_gputop.rules.exemptions import apply_exemptions
from kubectl_gputop.rules.idle import IDLE, find_idle_jobs


class IdleQuery(Struct, frozen=True, kw_only=True):
    """What `idle` is asked."""

    selection: Selection
    options: RuleOptions
    shown_metrics: MetricNeeds = MetricNeeds()

    def snapshot_request(self) -> SnapshotRequest:
        return SnapshotRequest(selection=self.selection, needs=self.shown_metrics | IDLE.needs)


class IdleList(JobList, frozen=True, kw_only=True):
    """The result of `idle`. Its jobs are the idle ones, the most wasteful first."""

    unknown_jobs: tuple[Job, ...] = ()
    """Jobs that hold GPUs, with too few samples to say whether those are idle."""
    unknown_reasons: tuple[str, ...] = ()
    """Why the list cannot be trusted to be whole. Any reason makes the exit code 3."""


def list_idle_jobs(snapshot: Snapshot, history: History, query: IdleQuery) -> IdleList:
    view = select(snapshot, query.selection)
    ctx, header = RuleContext(view, history, query.options), view.header
    holding = tuple(job for job in view.jobs if job.allocated)
    stale = (warning for warning in header.warnings if warning.stale)
    reasons = [warning.message for warning in (*snapshot.metrics.warnings, *stale)]
    try:
        idle, undecided = find_idle_jobs(ctx, trace_back_for_days=True)
    except NotApplicableError as why:
        if not reasons:
            header = header.with_warnings(ReportWarning(WarningCode.NO_HISTORY, f"idleness is unknown: {why}."))
        totals = JobTotals.of(view.jobs)
        return IdleList(header=header, totals=totals, unknown_jobs=holding, unknown_reasons=(*reasons, str(why)))
    idle.sort(key=lambda entry: -entry.idleness.gpu_hours)
    jobs = tuple(
        replace(job, idleness=idleness, findings=tuple(apply_exemptions([finding], ctx)))
        for job, idleness, finding in idle
    )
    idle_keys, undecided_keys = {job.key for job in jobs}, {job.key for job in undecided}
    unknown = tuple(
        job
        for job in holding
        if job.key not in idle_keys and (job.key in undecided_keys or _lacks_samples(job, query.options))
    )
    if holding and not any(job.usage.reporting for job in holding) and not header.complete:
        reasons.append("no job has samples")
    return IdleList(
        header=header, jobs=jobs, totals=JobTotals.of(jobs), unknown_jobs=unknown, unknown_reasons=tuple(reasons)
    )


def _lacks_samples(job: Job, options: RuleOptions) -> bool:
    """Whether some of its GPUs have no sample, and none of the others is at work."""
    highest_duty = max((device.duty_percent or 0 for device in job.devices()), default=0)
    incomplete = not job.usage.reporting or job.usage.reporting < job.usage.expected
    return incomplete and highest_duty <= options.idle_below_percent
