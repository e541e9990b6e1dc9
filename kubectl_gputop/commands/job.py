"""`job`: the jobs with their findings, or one job with its instances."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Self

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.accounting.job_groups import add_up_jobs, total_idle
from kubectl_gputop.analysis.containers import with_host_use
from kubectl_gputop.analysis.device_sums import summarize
from kubectl_gputop.analysis.hardware import known_sum
from kubectl_gputop.analysis.selection import Selection, only_instance
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.view import ClusterView, select
from kubectl_gputop.model.errors import GputopError, NotFoundError
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.grouping import Group, Grouping
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job, RemovedJob, Usage
from kubectl_gputop.model.ledger import PastSource
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import NOTHING, GpuCount, total
from kubectl_gputop.model.results import Result
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.catalog import RULES
from kubectl_gputop.rules.containers import container_points
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.evaluation import Evaluator, evaluate_rules, needs_of, report_findings
from kubectl_gputop.rules.idle import IDLE
from kubectl_gputop.rules.job_state import recently_failed_jobs

if TYPE_CHECKING:
    from kubectl_gputop.accounting.job_history import JobLedger
    from kubectl_gputop.accounting.periods import JobPeriods


class JobQuery(Struct, frozen=True, kw_only=True):
    selection: Selection = Selection()
    instance: str | None = None
    with_host_use: bool = False
    with_plots: bool = False
    """A live view reads these two in the background instead."""

    def snapshot_request(self) -> SnapshotRequest:
        return SnapshotRequest(selection=self.selection, needs=needs_of(RULES))


class JobTotals(Struct, frozen=True, kw_only=True):
    requested: GpuCount = NOTHING
    """By the jobs that have not finished."""
    allocated: GpuCount = NOTHING
    usage: Usage = Usage()

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> Self:
        return cls(
            requested=total(job.requested for job in jobs if not job.finished),
            allocated=total(job.allocated for job in jobs),
            usage=summarize(device for job in jobs for device in job.devices()),
        )


class JobList(Result, frozen=True, kw_only=True):
    """The result of `job`. With a name, it has that one job."""

    jobs: tuple[Job, ...] = ()
    totals: JobTotals = JobTotals()
    findings: tuple[Finding, ...] = ()
    free_gpus: int | None = None
    """Those that a pod could get now. None unless the whole cluster is in view."""
    recently_failed: int = 0
    """How many jobs failed in the last day, and are not listed."""
    departed: tuple[RemovedJob, ...] = ()
    """In a live view, the jobs that have just finished or been deleted."""

    def with_job(self, changed: Job) -> Self:
        return replace(self, jobs=tuple(changed if job.key == changed.key else job for job in self.jobs))


def list_jobs(snapshot: Snapshot, history: History, query: JobQuery, evaluate: Evaluator = evaluate_rules) -> JobList:
    return judge_jobs(RuleContext(select(snapshot, query.selection), history), query, evaluate)


def judge_jobs(ctx: RuleContext, query: JobQuery, evaluate: Evaluator = evaluate_rules) -> JobList:
    report = report_findings(ctx, evaluate(ctx, RULES))
    result = JobList(
        header=report.header,
        jobs=report.jobs,
        totals=JobTotals.of(report.jobs),
        findings=report.findings,
        free_gpus=free_gpus_in(ctx.view, ctx.snapshot.state.nodes),
        recently_failed=len(recently_failed_jobs(ctx)),
    )
    if query.with_host_use:
        result = result.with_job(with_host_use(result.jobs[0], ctx.shared(container_points)))
    if query.instance:
        result = result.with_job(only_instance(result.jobs[0], query.instance))
    if query.with_plots and result.jobs[0].allocated:
        result = result.with_job(_with_recent_history(ctx, result.jobs[0]))
    return result


def _with_recent_history(ctx: RuleContext, job: Job) -> Job:
    from kubectl_gputop.accounting.periods import job_periods, with_periods
    from kubectl_gputop.analysis.plot_data import RECENT_PLOT_SECONDS

    try:
        return with_periods(job, job_periods(ctx.snapshot, ctx.source, job, RECENT_PLOT_SECONDS))
    except GputopError:  # Nobody asked for the plots, and the rules warn if history has failed.
        return job


def free_gpus_in(view: ClusterView, nodes: Collection[Node]) -> int | None:
    return known_sum(node.schedulable_gpus for node in nodes) if nodes and not view.selection.namespace else None


class GroupList(JobList, frozen=True, kw_only=True):
    """The result of `job --by`, with the largest group first."""

    grouping: Grouping = Grouping("namespace")
    groups: tuple[Group, ...] = ()
    idle_gpus: int | None = None


def groups_request(selection: Selection) -> SnapshotRequest:
    return SnapshotRequest(selection=selection, needs=IDLE.needs, with_namespaces=True)


def group_jobs(snapshot: Snapshot, history: History, selection: Selection, grouping: Grouping) -> GroupList:
    view = select(snapshot, selection)
    groups = add_up_jobs(view, history, grouping)
    return GroupList(
        header=view.header,
        jobs=view.jobs,
        totals=JobTotals.of(view.jobs),
        grouping=grouping,
        groups=tuple(groups),
        idle_gpus=total_idle([group.idle_gpus for group in groups]),
    )


class JobHistory:
    """Reads what named jobs did in the period of `--since`. Without that flag, the code for it is not imported."""

    def __init__(self, source: PastSource, query: JobQuery, seconds: float, gpu_resources: tuple[str, ...]) -> None:
        self._source, self._query, self._seconds, self._gpu_resources = source, query, seconds, gpu_resources

    def read(self, snapshot: Snapshot, selections: Sequence[Selection]) -> JobList:
        """Return the job that each selection names, in their order."""
        results = [self._read_job(snapshot, selection) for selection in selections]
        jobs = tuple({job.key: job for result in results for job in result.jobs}.values())
        warnings = dict.fromkeys(warning for result in results for warning in result.header.warnings)
        ages = [age for result in results if (age := result.header.sample_age_seconds) is not None]
        header = replace(results[0].header, warnings=tuple(warnings), sample_age_seconds=max(ages, default=None))
        return JobList(header=header, jobs=jobs, totals=JobTotals.of(jobs))

    def _read_job(self, snapshot: Snapshot, selection: Selection) -> JobList:
        from kubectl_gputop.accounting.periods import with_periods

        ledger = self._ledger(snapshot)
        try:
            result = list_jobs(snapshot, self._source, replace(self._query, selection=selection, instance=None))
        except NotFoundError as not_found:
            recorded = ledger.of_deleted_job(selection, not_found)
            result = JobList(header=snapshot.header(selection.namespace, snapshot.warnings), jobs=(recorded.job,))
        else:
            recorded = ledger.of_job(result.jobs[0])
        recorded, result = recorded.narrowed(self._query.instance), result.with_warnings(*recorded.warnings)
        try:
            return result.with_job(with_periods(recorded.job, ledger.periods(recorded)))
        except GputopError as error:
            return result.with_job(recorded.job).with_warnings(ReportWarning(WarningCode.NO_HISTORY, str(error)))

    def periods(self, snapshot: Snapshot, job: Job) -> "JobPeriods":
        """Sum up a job that a live view has found, and has applied `--instance` to."""
        ledger = self._ledger(snapshot)
        return ledger.periods(ledger.of_job(job).narrowed(self._query.instance))

    def _ledger(self, snapshot: Snapshot) -> "JobLedger":
        from kubectl_gputop.accounting.job_history import JobLedger

        return JobLedger(self._source, snapshot, self._seconds, self._gpu_resources)
