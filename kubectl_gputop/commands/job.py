"""`job`: the jobs with their findings, or one job with its instances."""

from collections.abc import Sequence
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection, only_instance
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.usage import summarize
from kubectl_gputop.analysis.view import select
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job, RemovedJob, Usage
from kubectl_gputop.model.pods import NOTHING, GpuCount, total
from kubectl_gputop.model.results import Result
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.rules.catalog import RULES
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.evaluation import Evaluator, evaluate_rules, needs_of, report_findings
from kubectl_gputop.rules.job_state import recently_failed_jobs


class JobQuery(Struct, frozen=True, kw_only=True):
    """What `job` is asked."""

    selection: Selection = Selection()
    instance: str | None = None
    shown_metrics: MetricNeeds = MetricNeeds()
    """What the output shows beyond duty and memory."""

    def snapshot_request(self) -> SnapshotRequest:
        return SnapshotRequest(selection=self.selection, needs=self.shown_metrics | needs_of(RULES))


class JobTotals(Struct, frozen=True, kw_only=True):
    """Several jobs, added up."""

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
    recently_failed: int = 0
    """How many jobs failed in the last day, and are not listed."""
    departed: tuple[RemovedJob, ...] = ()
    """In a live view, the jobs that have just finished or been deleted."""

    def with_job(self, changed: Job) -> Self:
        return replace(self, jobs=tuple(changed if job.key == changed.key else job for job in self.jobs))


def list_jobs(snapshot: Snapshot, history: History, query: JobQuery, evaluate: Evaluator = evaluate_rules) -> JobList:
    ctx = RuleContext(select(snapshot, query.selection), history)
    report = report_findings(ctx, evaluate(ctx, RULES))
    result = JobList(
        header=report.header,
        jobs=report.jobs,
        totals=JobTotals.of(report.jobs),
        recently_failed=len(recently_failed_jobs(ctx)),
    )
    if query.instance:
        result = result.with_job(only_instance(result.jobs[0], query.instance))
    return result
