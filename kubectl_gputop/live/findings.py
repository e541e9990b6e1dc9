"""The live screen's list of findings."""

from msgspec.structs import replace

from kubectl_gputop.analysis.faults import with_findings
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.view import select
from kubectl_gputop.commands.job import JobList, JobQuery, JobTotals, free_gpus_in
from kubectl_gputop.model.history import History
from kubectl_gputop.rules.catalog import RULES
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.evaluation import Evaluator, report_findings


class FindingList(JobList, frozen=True, kw_only=True):
    """What the rules found, and the jobs that the live screen can open."""

    unknown_reasons: tuple[str, ...] = ()
    """Why an absence of findings would not show that all is well."""


def findings_request(selection: Selection) -> SnapshotRequest:
    return replace(JobQuery(selection=selection).snapshot_request(), every_card=True)


def list_findings(snapshot: Snapshot, history: History, selection: Selection, evaluate: Evaluator) -> FindingList:
    ctx = RuleContext(select(snapshot, selection), history)
    report = report_findings(ctx, evaluate(ctx, RULES))
    reasons = (result.unknown_reason for result in report.results)
    return FindingList(
        header=report.header,
        jobs=report.jobs,
        totals=JobTotals.of(report.jobs),
        findings=report.findings,
        free_gpus=free_gpus_in(ctx.view, with_findings(ctx.nodes, report.findings)),
        unknown_reasons=tuple(dict.fromkeys(filter(None, reasons))),
    )
