"""`check`: applies the rules, and decides whether the answer is passed, failed or unknown."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.view import ClusterView, select
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.explanations import Explanation
from kubectl_gputop.model.findings import Check, CheckStatus, Finding, Severity, Verdict
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.catalog import RULE_IDS, RULES
from kubectl_gputop.rules.context import RuleContext, RuleOptions
from kubectl_gputop.rules.coverage import METRICS_MISSING
from kubectl_gputop.rules.evaluation import FindingReport, RuleResult, evaluate_rules, needs_of, report_findings
from kubectl_gputop.rules.gate import LOW_DUTY
from kubectl_gputop.rules.job_state import CRASH_LOOP, PARTIAL, PENDING
from kubectl_gputop.rules.nodes import BROKEN_CARD_RULES
from kubectl_gputop.rules.rule import CannotTell, Fine, NotApplicable, Rule, SampleUse

# These say what a metrics-missing finding says, and that can be exempted.
_MISSING_SAMPLE_CODES = (WarningCode.PODS_WITHOUT_SAMPLES, WarningCode.NO_POD_LABELS, WarningCode.METRIC_ABSENT)
# These are errors only where a gate cannot pass.
_DEAD_ENDS = (CRASH_LOOP.id, PENDING.id, PARTIAL.id)


class CheckQuery(Struct, frozen=True, kw_only=True):
    selection: Selection
    options: RuleOptions = RuleOptions()
    only: frozenset[str] = frozenset()
    required: frozenset[str] = frozenset()
    """The rules that were asked for by id, not by a pattern. If one lacks its data, the answer is unknown."""
    skip: frozenset[str] = frozenset()
    fail_on: Severity = Severity.ERROR
    allow_empty: bool = False

    def wants(self, rule_id: str) -> bool:
        return rule_id not in self.skip and (not self.only or rule_id in self.only)

    def rules(self) -> list[Rule]:
        return [rule for rule in RULES if self.wants(rule.id)]

    def snapshot_request(self) -> SnapshotRequest:
        rules = [*self.rules(), *(BROKEN_CARD_RULES if self.options.min_schedulable_gpus else ())]
        return SnapshotRequest(
            selection=self.selection,
            needs=needs_of(rules) if any(rule.samples is not SampleUse.NONE for rule in rules) else None,
            requires_nodes=bool(self.options.min_gpus),
            every_card=True,
        )


class CheckResult(Result, frozen=True, kw_only=True):
    verdict: Verdict = Verdict.UNKNOWN
    findings: tuple[Finding, ...] = ()
    checks: tuple[Check, ...] = ()
    failing: tuple[Severity, ...] = ()
    """The severities that make the check fail."""
    unknown_reasons: tuple[str, ...] = ()
    """Why an absence of findings would not show that all is well."""
    not_started: str | None = None
    """The first of those reasons, if the named job has not started."""
    jobs: tuple[Job, ...] = ()
    nodes: tuple[Node, ...] = ()
    explanation: Explanation | None = None
    """`why`'s answer, for a named job that did not pass and does not run."""
    verdicts: tuple[tuple[str, Verdict], ...] = ()
    """With several clusters, that of each context."""


def run_check(snapshot: Snapshot, history: History, query: CheckQuery) -> CheckResult:
    view = select(snapshot, query.selection)
    ctx = RuleContext(view, history, query.options)
    report = report_findings(ctx, evaluate_rules(ctx, query.rules()))
    findings, by_id = report.findings, {result.rule.id: result for result in report.results}
    checks = tuple(_check(rule_id, by_id.get(rule_id), findings, query) for rule_id in RULE_IDS)
    not_started = list(_not_started(view.jobs, query))
    reasons = [*not_started, *_unknown_reasons(report, view, query)]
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
        not_started=next(iter(not_started), None),
        jobs=report.jobs,
        nodes=view.nodes,
    )


def _check(rule_id: str, result: RuleResult | None, findings: Iterable[Finding], query: CheckQuery) -> Check:
    if result is None:
        return Check(rule_id, CheckStatus.SKIPPED, "--skip names it" if rule_id in query.skip else "not in --only")
    found = [finding for finding in findings if finding.id == rule_id]
    unseen = [finding.message for finding in found if finding.severity is Severity.UNKNOWN]
    not_judged = [judgement for judgement in result.judgements if isinstance(judgement, CannotTell | NotApplicable)]
    judged, reason = _judged_count(result, found), result.unknown_reason or next(iter(unseen), None)
    if any(finding.severity in (Severity.ERROR, Severity.WARNING) for finding in found):
        status = CheckStatus.FAILED
    elif reason:
        status = CheckStatus.UNKNOWN
    elif result.skipped_because or not judged:
        reason = result.skipped_because or (not_judged[0].reason if not_judged else "there is nothing to judge")
        status = CheckStatus.SKIPPED
    else:
        status = CheckStatus.PASSED
    return Check(rule_id, status, reason, judged, len(not_judged) + len(unseen))


def _judged_count(result: RuleResult, findings: Iterable[Finding]) -> int:
    """Count the subjects that a rule has judged. Several findings on one card are one subject."""
    faulty = {
        (finding.jobs, finding.node, finding.uuid) for finding in findings if finding.severity is not Severity.UNKNOWN
    }
    return len(faulty) + sum(isinstance(judgement, Fine) for judgement in result.judgements)


def _not_started(jobs: Iterable[Job], query: CheckQuery) -> Iterator[str]:
    """Yield why a named job has shown nothing yet. For a gate, a container that waits to run again has not started."""
    for job in jobs:
        if not query.selection.job_name or job.finished:
            continue
        pods = (instance.pod for instance in job.instances if instance.requested or not job.uses_gpus)
        waiting = (pod for pod in pods if pod.phase == "Pending" or (query.options.is_gate and pod.crashing))
        if job.status is not Status.RUNNING:
            state = "waits for some of its pods" if job.status is Status.PARTIAL else f"is {job.status.lower()}"
            yield f"{job.name} has not started: it {'is queued' if job.queued else state}"
        elif pod := next(waiting, None):
            yield f"{job.name} has not started: {pod.name} is {pod.status}"


def _unknown_reasons(report: FindingReport, view: ClusterView, query: CheckQuery) -> list[str]:
    warnings = [warning for warning in report.header.warnings if warning.partial or warning.stale]
    if not (view.jobs or view.nodes):
        if not query.allow_empty:
            return ["there is no GPU job or node to examine (--allow-empty accepts that)"]
        return [warning.message for warning in warnings if warning not in view.snapshot.metrics.warnings]
    if query.wants(METRICS_MISSING.id) or METRICS_MISSING.id in query.skip:
        warnings = [warning for warning in warnings if warning.code not in _MISSING_SAMPLE_CODES]
    # A warning names the cause, and then the rules that it blinds would only repeat it.
    return [*([warning.message for warning in warnings] or _blind_spots(report)), *_unmet_requests(report, query)]


def _unmet_requests(report: FindingReport, query: CheckQuery) -> Iterator[str]:
    # A pattern may select rules that lack their data, but a check in which none could run has shown nothing.
    is_empty = all(result.skipped_because for result in report.results)
    for result in report.results:
        is_needed = (result.rule.id in query.required or is_empty) and not result.rule.advisory
        if is_needed and (reason := _why_unavailable(result)):
            yield f"--only names {result.rule.id}, but {reason}"


def _blind_spots(report: FindingReport) -> list[str]:
    rules_by_reason = defaultdict(list)
    for finding in report.findings:
        if finding.severity is Severity.UNKNOWN:
            rules_by_reason[finding.message.rstrip(".")].append(finding.id)
    for result in report.results:
        if reason := result.unknown_reason:
            rules_by_reason[reason].append(result.rule.id)
    return [f"{reason} ({join_truncated(rule_ids)})" for reason, rule_ids in rules_by_reason.items()]


def _why_unavailable(result: RuleResult) -> str | None:
    """Return why a rule lacks its data here, as opposed to having subjects that are too young or shared."""
    unexported = (
        f"{judgement.subject}: {judgement.reason}"
        for judgement in result.judgements
        if isinstance(judgement, NotApplicable) and judgement.unexported
    )
    return result.skipped_because or next(unexported, None)


def without_answer(error: GputopError, context: str = "") -> CheckResult:
    """Return the result of a check that could not even take a snapshot."""
    header = Header(now=time.time(), context=context, warnings=(ReportWarning(WarningCode.NO_CLUSTER, str(error)),))
    return CheckResult(header=header, unknown_reasons=(str(error),))


def is_final(result: CheckResult, query: CheckQuery) -> bool:
    """Tell whether more waiting could not change the answer."""
    lasting = {rule.id for rule in RULES if rule.lasting}
    if result.verdict is Verdict.PASSED:
        return True
    if any(finding.id in lasting and finding.severity in result.failing for finding in result.findings):
        return True
    if any(finding.id in _DEAD_ENDS and finding.severity is Severity.ERROR for finding in result.findings):
        return True
    if query.options.min_duty_percent is None or result.header.stale:
        return False
    has_trained = any(check.id == LOW_DUTY.id and check.status is CheckStatus.PASSED for check in result.checks)
    # A check that could not see everything may yet do so.
    return (has_trained and result.verdict is Verdict.FAILED) or all(
        job.finished or not job.uses_gpus for job in result.jobs
    )
