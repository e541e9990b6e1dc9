"""From the rules' outcomes to a report's findings, and to the answer of `check`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from kubectl_gputop.model.errors import ReportWarning
from kubectl_gputop.model.findings import RULE_IDS, Check, CheckStatus, Finding, RuleOptions, Severity, Verdict
from kubectl_gputop.model.reports import Report
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.report.evidence import RuleContext
from kubectl_gputop.report.exemptions import soften
from kubectl_gputop.report.rules import Outcome

# Warnings that say what a metrics-missing finding says, which can be exempted.
_SILENCE_CODES = ("pods-without-samples", "no-pod-labels")


def with_findings(ctx: RuleContext, outcomes: Sequence[Outcome]) -> Report:
    report = ctx.report
    findings = soften((one for outcome in outcomes for one in outcome.findings), ctx)
    findings.sort(key=lambda one: (one.severity is Severity.INFO, RULE_IDS.index(one.id), one.severity))
    by_job = defaultdict(list)
    for finding in findings:
        for job in finding.jobs:
            by_job[job.key].append(finding)
    failed = [outcome for outcome in outcomes if outcome.failed_query]
    warnings = report.warnings
    if failed:
        ids = join_truncated((rule_id for outcome in failed for rule_id in outcome.ids), 10)
        warnings += (ReportWarning("history-failed", f"{ids} could not be checked: {failed[0].reason}"),)
    return replace(
        report,
        warnings=warnings,
        findings=tuple(findings),
        jobs=tuple(replace(job, findings=tuple(by_job[job.key])) if job.key in by_job else job for job in report.jobs),
    )


def with_verdict(report: Report, outcomes: Sequence[Outcome], ctx: RuleContext) -> Report:
    criteria = ctx.criteria
    by_id = {rule_id: outcome for outcome in outcomes for rule_id in outcome.ids}
    checks = tuple(_check(rule_id, by_id.get(rule_id), report.findings, criteria) for rule_id in RULE_IDS)
    failing = (Severity.ERROR, criteria.fail_on)
    doubts = _doubts(report, checks, ctx) + [
        f"--only names {rule_id}, but {outcome.reason}"
        for rule_id, outcome in by_id.items()
        if rule_id in criteria.only and outcome.status is CheckStatus.SKIPPED and (report.jobs or report.nodes)
    ]
    if any(finding.severity in failing for finding in report.findings):
        verdict = Verdict.FAILED
    else:
        verdict = Verdict.UNKNOWN if doubts else Verdict.PASSED
    return replace(report, checks=checks, verdict=verdict, failing=failing, doubts=tuple(doubts))


def _check(rule_id: str, outcome: Outcome | None, findings: Iterable[Finding], criteria: RuleOptions) -> Check:
    if outcome is None or not criteria.wants(rule_id):
        return Check(rule_id, CheckStatus.SKIPPED, "--skip names it" if rule_id in criteria.skip else "not in --only")
    severities = {finding.severity for finding in findings if finding.id == rule_id}
    if severities & {Severity.ERROR, Severity.WARNING}:
        return Check(rule_id, CheckStatus.FAILED)
    if Severity.UNKNOWN in severities:
        return Check(rule_id, CheckStatus.UNKNOWN, "samples are missing")
    return Check(rule_id, outcome.status, outcome.reason)


def _doubts(report: Report, checks: Sequence[Check], ctx: RuleContext) -> list[str]:
    """Why a check without findings would not show that all is well."""
    criteria = ctx.criteria
    warnings = [warning for warning in report.warnings if warning.partial or warning.stale]
    if not (report.jobs or report.nodes):
        if not criteria.allow_empty:
            return ["there is no GPU job or node to examine (--allow-empty accepts that)"]
        return [warning.message for warning in warnings if warning not in ctx.metrics.warnings]
    if criteria.wants("metrics-missing") or "metrics-missing" in criteria.skip:
        warnings = [warning for warning in warnings if warning.code not in _SILENCE_CODES]
    doubts = [warning.message for warning in warnings]
    if not doubts and (unknown := [check.id for check in checks if check.status is CheckStatus.UNKNOWN]):
        doubts.append(f"samples are missing ({join_truncated(unknown)})")
    return doubts
