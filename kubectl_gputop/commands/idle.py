"""`idle`: the jobs whose GPUs could be reclaimed."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.view import select
from kubectl_gputop.commands.job import JobList, JobTotals
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job, JobKey
from kubectl_gputop.model.units import HOUR
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.context import NotApplicableError, RuleContext, RuleOptions
from kubectl_gputop.rules.exemptions import apply_exemptions
from kubectl_gputop.rules.hang import HUNG, judge_hangs
from kubectl_gputop.rules.idle import IDLE, IdleOutcome, judge_idleness


class IdleQuery(Struct, frozen=True, kw_only=True):
    selection: Selection
    options: RuleOptions

    def snapshot_request(self) -> SnapshotRequest:
        return SnapshotRequest(selection=self.selection, needs=IDLE.needs | HUNG.needs)


class IdleList(JobList, frozen=True, kw_only=True):
    """The result of `idle`. Its jobs are the idle ones, the most wasteful first."""

    hung_jobs: tuple[Job, ...] = ()
    """Jobs that are probably hung. Their GPUs look busy, and are wasted too."""
    unknown_jobs: tuple[Job, ...] = ()
    """Jobs that hold GPUs, with too few samples to say whether those are idle."""
    unknown_reasons: tuple[str, ...] = ()
    """Why the list cannot be trusted to be whole. Any reason makes the exit code 3."""
    hung_gpu_hours: float = 0


def list_idle_jobs(snapshot: Snapshot, history: History, query: IdleQuery) -> IdleList:
    view = select(snapshot, query.selection)
    ctx, header = RuleContext(view, history, query.options), view.header
    stale = (warning for warning in header.warnings if warning.stale)
    reasons = [warning.message for warning in (*snapshot.metrics.warnings, *stale)]
    try:
        outcomes = judge_idleness(ctx, for_days=True)
    except NotApplicableError as why:
        if not reasons:
            header = header.with_warnings(ReportWarning(WarningCode.NO_HISTORY, f"idleness is unknown: {why}."))
        with_gpus, totals = tuple(job for job in view.jobs if job.allocated), JobTotals.of(view.jobs)
        return IdleList(header=header, totals=totals, unknown_jobs=with_gpus, unknown_reasons=(*reasons, str(why)))
    hung = _hung_jobs(ctx)
    idle = _idle_jobs(ctx, [outcome for outcome in outcomes if outcome.job.key not in hung])
    old_enough = [outcome for outcome in outcomes if _is_old_enough(ctx, outcome.job)]
    unknown = tuple(outcome.job for outcome in old_enough if outcome.is_undecided and outcome.job.key not in hung)
    if old_enough and len(unknown) == len(old_enough):
        reasons.append("no job has enough samples")
        if header.complete:
            header = header.with_warnings(ReportWarning(WarningCode.NO_HISTORY, f"idleness is unknown: {reasons[-1]}."))
    return IdleList(
        header=header,
        jobs=tuple(idle),
        totals=JobTotals.of(idle),
        hung_jobs=tuple(hung.values()),
        hung_gpu_hours=sum(job.allocated.gpus * (ctx.now - (job.findings[0].since or ctx.now)) for job in hung.values())
        / HOUR,
        unknown_jobs=unknown,
        unknown_reasons=tuple(reasons),
    )


def _idle_jobs(ctx: RuleContext, outcomes: Iterable[IdleOutcome]) -> list[Job]:
    idle = (
        replace(outcome.job, idleness=outcome.idleness, findings=tuple(apply_exemptions([outcome.finding], ctx)))
        for outcome in outcomes
        if outcome.finding
    )
    return sorted(idle, key=lambda job: -job.idleness.gpu_hours if job.idleness else 0)


def _hung_jobs(ctx: RuleContext) -> dict[JobKey, Job]:
    judgements = judge_hangs(ctx)
    return {
        job.key: replace(job, findings=tuple(apply_exemptions([hang], ctx)))
        for job in ctx.jobs
        if isinstance(hang := judgements.get(job.key), Finding) and hang.severity is Severity.WARNING
    }


def _is_old_enough(ctx: RuleContext, job: Job) -> bool:
    return any(instance.allocated and ctx.has_run_for(instance, ctx.options.idle_seconds) for instance in job.instances)
