"""Applies rules, and puts their findings in order."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Job, JobKey
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.catalog import RULE_IDS
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.coverage import unseen_cards
from kubectl_gputop.rules.exemptions import apply_exemptions
from kubectl_gputop.rules.rule import CannotTell, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.threads import gather


class RuleResult(Struct, frozen=True, kw_only=True):
    """What one rule said about each of its subjects."""

    rule: Rule
    judgements: tuple[Judgement, ...] = ()
    skipped_because: str | None = None
    """Why it gave up as not applicable. What it said before that still counts."""
    blind_because: str | None = None
    """Why it could not look at its subjects at all."""
    query_failed: bool = False

    @property
    def findings(self) -> list[Finding]:
        return [judgement for judgement in self.judgements if isinstance(judgement, Finding)]

    @property
    def unknown_reason(self) -> str | None:
        """Why this rule cannot pass, with the names of the subjects that it could not see."""
        unseen = [judgement for judgement in self.judgements if isinstance(judgement, CannotTell)]
        if self.blind_because or not unseen:
            return self.blind_because
        subjects_by_reason = defaultdict(list)
        for judgement in unseen:
            subjects_by_reason[judgement.reason].append(judgement.subject)
        return "; ".join(f"{join_truncated(subjects, 10)}: {reason}" for reason, subjects in subjects_by_reason.items())


class FindingReport(Struct, frozen=True, kw_only=True):
    """The findings in the order in which they are shown, and the jobs with their own."""

    header: Header
    findings: tuple[Finding, ...]
    jobs: tuple[Job, ...]
    results: tuple[RuleResult, ...]
    """Without the judgements that another rule's finding explains."""


Evaluator = Callable[[RuleContext, Sequence[Rule]], list[RuleResult]]


def needs_of(rules: Iterable[Rule]) -> MetricNeeds:
    return reduce(operator.or_, (rule.needs for rule in rules), MetricNeeds())


def evaluate_rules(ctx: RuleContext, rules: Sequence[Rule]) -> list[RuleResult]:
    """Apply the rules. Those that read history wait for a server, so they run in parallel."""
    quick = [_evaluate(ctx, rule) for rule in rules if not rule.reads_history]
    return quick + gather(partial(_evaluate, ctx), [rule for rule in rules if rule.reads_history])


def _evaluate(ctx: RuleContext, rule: Rule) -> RuleResult:
    if rule.samples is SampleUse.REQUIRED and not ctx.snapshot.samples.by_card:
        if _expects_samples(ctx) and not rule.advisory:
            return RuleResult(rule=rule, blind_because="there are no samples")
        return RuleResult(rule=rule, skipped_because="there are no samples")
    judgements: list[Judgement] = []
    result = RuleResult(rule=rule)
    try:
        for judgement in rule.judge(ctx):
            if isinstance(judgement, CannotTell) and rule.id in judgement.ignored:
                judgement = NotApplicable(judgement.subject, "gputop/ignore names this rule")
            judgements.append(judgement)
    except (NotApplicableError, GputopError) as error:
        if rule.advisory or isinstance(error, NotApplicableError):
            result = replace(result, skipped_because=str(error))
        else:
            result = replace(result, blind_because=str(error), query_failed=True)
    return replace(result, judgements=tuple(judgements))


def _expects_samples(ctx: RuleContext) -> bool:
    if ctx.metrics.warnings or ctx.snapshot.samples.expired:
        return True
    return ctx.metrics.source != "none" and any(isinstance(judgement, CannotTell) for judgement in unseen_cards(ctx))


def _hide_explained(results: Sequence[RuleResult]) -> list[RuleResult]:
    """Hide each finding that is a symptom of another on the same job. Mere information hides nothing."""
    causes: dict[tuple[str, JobKey], str] = {
        (symptom, job_ref.key): finding.id
        for result in results
        if result.rule.explains
        for finding in result.findings
        if finding.severity is not Severity.INFO
        for symptom in result.rule.explains
        for job_ref in finding.jobs
    }

    def unless_explained(judgement: Judgement) -> Judgement:
        if isinstance(judgement, Finding) and judgement.jobs:
            job_ref = judgement.jobs[0]
            if cause := causes.get((judgement.id, job_ref.key)):
                return NotApplicable(f"{job_ref.namespace}/{job_ref.name}", f"{cause} explains it")
        return judgement

    symptoms = {symptom for symptom, _ in causes}
    return [
        replace(result, judgements=tuple(map(unless_explained, result.judgements)))
        if result.rule.id in symptoms
        else result
        for result in results
    ]


def report_findings(ctx: RuleContext, results: Sequence[RuleResult]) -> FindingReport:
    results = _hide_explained(results)
    findings = apply_exemptions((finding for result in results for finding in result.findings), ctx)
    findings.sort(key=lambda finding: (finding.severity is Severity.INFO, RULE_IDS.index(finding.id), finding.severity))
    by_job = defaultdict(list)
    for finding in findings:
        for job_ref in finding.jobs:
            by_job[job_ref.key].append(finding)
    header = ctx.view.header
    if failed := [result for result in results if result.query_failed]:
        rule_ids = join_truncated((result.rule.id for result in failed), 10)
        message = f"{rule_ids} could not be checked: {failed[0].blind_because}"
        header = header.with_warnings(ReportWarning(WarningCode.HISTORY_FAILED, message))
    jobs = tuple(replace(job, findings=tuple(by_job[job.key])) if job.key in by_job else job for job in ctx.jobs)
    return FindingReport(header=header, findings=tuple(findings), jobs=jobs, results=tuple(results))
