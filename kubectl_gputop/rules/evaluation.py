"""Applies rules, and puts their findings in order."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.findings import CheckStatus, Finding, Severity
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.catalog import RULE_IDS
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.exemptions import apply_exemptions
from kubectl_gputop.rules.rule import CannotTell, Judgement, Rule, SampleUse
from kubectl_gputop.threads import gather


class RuleResult(Struct, frozen=True, kw_only=True):
    """What one rule said about each of its subjects."""

    rule: Rule
    judgements: tuple[Judgement, ...] = ()
    status: CheckStatus = CheckStatus.PASSED
    """Whether the rule could be applied. Its findings decide whether it failed."""
    reason: str | None = None
    query_failed: bool = False

    @property
    def findings(self) -> list[Finding]:
        return [judgement for judgement in self.judgements if isinstance(judgement, Finding)]


class FindingReport(Struct, frozen=True, kw_only=True):
    """The findings in the order in which they are shown, and the jobs with their own."""

    header: Header
    findings: tuple[Finding, ...]
    jobs: tuple[Job, ...]


Evaluator = Callable[[RuleContext, Sequence[Rule]], list[RuleResult]]


def needs_of(rules: Iterable[Rule]) -> MetricNeeds:
    return reduce(operator.or_, (rule.needs for rule in rules), MetricNeeds())


def evaluate_rules(ctx: RuleContext, rules: Sequence[Rule]) -> list[RuleResult]:
    """The rules that read history wait for a server, so they run in parallel."""
    quick = [_evaluate(ctx, rule) for rule in rules if not rule.reads_history]
    return quick + gather(partial(_evaluate, ctx), [rule for rule in rules if rule.reads_history])


def _evaluate(ctx: RuleContext, rule: Rule) -> RuleResult:
    if rule.samples is SampleUse.REQUIRED and not ctx.snapshot.samples.by_card:
        expected = ctx.metrics.warnings or ctx.snapshot.samples.expired
        status = CheckStatus.UNKNOWN if expected else CheckStatus.SKIPPED
        return RuleResult(rule=rule, status=status, reason="there are no samples")
    judgements: list[Judgement] = []
    result = RuleResult(rule=rule)
    try:
        judgements.extend(rule.judge(ctx))  # What a rule says before it gives up still counts.
    except NotApplicableError as why:
        result = replace(result, status=CheckStatus.SKIPPED, reason=str(why))
    except GputopError as error:
        result = replace(result, status=CheckStatus.UNKNOWN, reason=str(error), query_failed=True)
    else:
        if unseen := [judgement for judgement in judgements if isinstance(judgement, CannotTell)]:
            reason = f"{join_truncated(judgement.subject for judgement in unseen)}: {unseen[0].reason}"
            result = replace(result, status=CheckStatus.UNKNOWN, reason=reason)
    return replace(result, judgements=tuple(judgements))


def report_findings(ctx: RuleContext, results: Sequence[RuleResult]) -> FindingReport:
    findings = apply_exemptions((finding for result in results for finding in result.findings), ctx)
    findings.sort(key=lambda finding: (finding.severity is Severity.INFO, RULE_IDS.index(finding.id), finding.severity))
    by_job = defaultdict(list)
    for finding in findings:
        for job_ref in finding.jobs:
            by_job[job_ref.key].append(finding)
    header = ctx.view.header
    if failed := [result for result in results if result.query_failed]:
        message = (
            f"{join_truncated((result.rule.id for result in failed), 10)} could not be checked: {failed[0].reason}"
        )
        header = header.with_warnings(ReportWarning(WarningCode.HISTORY_FAILED, message))
    jobs = tuple(replace(job, findings=tuple(by_job[job.key])) if job.key in by_job else job for job in ctx.jobs)
    return FindingReport(header=header, findings=tuple(findings), jobs=jobs)
