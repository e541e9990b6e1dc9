"""`check`: applies the rules, and decides whether the answer is passed, failed or unknown."""

import time
from collections.abc import Iterable, Sequence

from msgspec import Struct

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.view import ClusterView, select
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.findings import Check, CheckStatus, Finding, Severity, Verdict
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.catalog import RULE_IDS, RULES
from kubectl_gputop.rules.context import RuleContext, RuleOptions
from kubectl_gputop.rules.evaluation import RuleResult, evaluate_rules, needs_of, report_findings
from kubectl_gputop.rules.nodes import METRICS_MISSING
from kubectl_gputop.rules.rule import Rule, SampleUse

# These say what a metrics-missing finding says, and that can be exempted.
_MISSING_SAMPLE_CODES = (WarningCode.PODS_WITHOUT_SAMPLES, WarningCode.NO_POD_LABELS)


class CheckQuery(Struct, frozen=True, kw_only=True):
    """What `check` is asked."""

    selection: Selection
    options: RuleOptions = RuleOptions()
    only: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()
    fail_on: Severity = Severity.ERROR
    allow_empty: bool = False

    def wants(self, rule_id: str) -> bool:
        return rule_id not in self.skip and (not self.only or rule_id in self.only)

    def rules(self) -> list[Rule]:
        return [rule for rule in RULES if self.wants(rule.id)]

    def snapshot_request(self) -> SnapshotRequest:
        rules = self.rules()
        return SnapshotRequest(
            selection=self.selection,
            needs=needs_of(rules) if any(rule.samples is not SampleUse.NONE for rule in rules) else None,
            requires_nodes=bool(self.options.min_gpus),
            every_card=True,
        )


class CheckResult(Result, frozen=True, kw_only=True):
    """The result of `check`."""

    verdict: Verdict = Verdict.UNKNOWN
    findings: tuple[Finding, ...] = ()
    checks: tuple[Check, ...] = ()
    failing: tuple[Severity, ...] = ()
    """The severities that make the check fail."""
    unknown_reasons: tuple[str, ...] = ()
    """Why an absence of findings would not show that all is well."""
    jobs: tuple[Job, ...] = ()
    nodes: tuple[Node, ...] = ()


def run_check(snapshot: Snapshot, history: History, query: CheckQuery) -> CheckResult:
    view = select(snapshot, query.selection)
    ctx = RuleContext(view, history, query.options)
    results = evaluate_rules(ctx, query.rules())
    report = report_findings(ctx, results)
    findings, by_id = report.findings, {result.rule.id: result for result in results}
    checks = tuple(_check(rule_id, by_id.get(rule_id), findings, query) for rule_id in RULE_IDS)
    reasons = _unknown_reasons(report.header, view, checks, query) + [
        f"--only names {rule_id}, but {result.reason}"
        for rule_id, result in by_id.items()
        if rule_id in query.only and result.status is CheckStatus.SKIPPED and (view.jobs or view.nodes)
    ]
    failing = (Severity.ERROR, query.fail_on)
    if any(finding.severity in failing for finding in findings):
        verdict = Verdict.FAILED
    else:
        verdict = Verdict.UNKNOWN if reasons else Verdict.PASSED
    return CheckResult(
        header=report.header,
        verdict=verdict,
        findings=findings,
        checks=checks,
        failing=failing,
        unknown_reasons=tuple(reasons),
        jobs=report.jobs,
        nodes=view.nodes,
    )


def _check(rule_id: str, result: RuleResult | None, findings: Iterable[Finding], query: CheckQuery) -> Check:
    if result is None:
        return Check(rule_id, CheckStatus.SKIPPED, "--skip names it" if rule_id in query.skip else "not in --only")
    severities = {finding.severity for finding in findings if finding.id == rule_id}
    if severities & {Severity.ERROR, Severity.WARNING}:
        return Check(rule_id, CheckStatus.FAILED)
    if Severity.UNKNOWN in severities:
        return Check(rule_id, CheckStatus.UNKNOWN, "samples are missing")
    return Check(rule_id, result.status, result.reason)


def _unknown_reasons(header: Header, view: ClusterView, checks: Sequence[Check], query: CheckQuery) -> list[str]:
    warnings = [warning for warning in header.warnings if warning.partial or warning.stale]
    if not (view.jobs or view.nodes):
        if not query.allow_empty:
            return ["there is no GPU job or node to examine (--allow-empty accepts that)"]
        return [warning.message for warning in warnings if warning not in view.snapshot.metrics.warnings]
    if query.wants(METRICS_MISSING.id) or METRICS_MISSING.id in query.skip:
        warnings = [warning for warning in warnings if warning.code not in _MISSING_SAMPLE_CODES]
    reasons = [warning.message for warning in warnings]
    if not reasons and (unknown := [check.id for check in checks if check.status is CheckStatus.UNKNOWN]):
        reasons.append(f"samples are missing ({join_truncated(unknown)})")
    return reasons


def without_answer(error: GputopError) -> CheckResult:
    """The result of a check that could not even take a snapshot."""
    header = Header(now=time.time(), warnings=(ReportWarning(WarningCode.NO_CLUSTER, str(error)),))
    return CheckResult(header=header, unknown_reasons=(str(error),))
