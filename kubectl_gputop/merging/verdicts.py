"""Merges the answers of `check` and `fit`. A cluster that gave none leaves both in doubt."""

from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.commands.check import CheckResult
from kubectl_gputop.commands.fit import FitReport
from kubectl_gputop.merging.answers import Answers
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation
from kubectl_gputop.model.findings import Check, CheckStatus, Severity, Verdict

_WORST_FIRST = (CheckStatus.FAILED, CheckStatus.UNKNOWN, CheckStatus.PASSED, CheckStatus.SKIPPED)


def merge_checks(answers: Answers[CheckResult]) -> CheckResult:
    verdicts = {name: result.verdict for name, result in answers.results.items()}
    verdicts |= dict.fromkeys(answers.failures, Verdict.UNKNOWN)
    explained = next((name for name, result in answers.results.items() if result.explanation), None)
    findings, checks = (
        answers.rows(lambda result: result.findings),
        (result.checks for result in answers.results.values()),
    )
    return CheckResult(
        header=answers.header(),
        verdict=next(
            verdict for verdict in (Verdict.FAILED, Verdict.UNKNOWN, Verdict.PASSED) if verdict in verdicts.values()
        ),
        verdicts=tuple(verdicts.items()),
        findings=tuple(sorted(findings, key=lambda finding: list(Severity).index(finding.severity))),
        checks=tuple(_merged_check(parts, bool(answers.failures)) for parts in zip(*checks, strict=True)),
        failing=answers.first.failing,
        unknown_reasons=answers.reasons(lambda result: result.unknown_reasons),
        # The explanation is about the first job.
        jobs=tuple(sorted(answers.rows(lambda result: result.jobs), key=lambda job: job.context != explained)),
        nodes=answers.rows(lambda result: result.nodes),
        explanation=answers.results[explained].explanation if explained else None,
    )


def _merged_check(parts: Sequence[Check], lacks_a_cluster: bool) -> Check:
    worst = min(parts, key=lambda part: _WORST_FIRST.index(part.status))
    if lacks_a_cluster and worst.status is CheckStatus.PASSED:
        worst = replace(worst, status=CheckStatus.UNKNOWN, reason="a cluster gave no answer")
    return replace(worst, judged=sum(part.judged for part in parts), not_judged=sum(part.not_judged for part in parts))


def merge_fits(answers: Answers[FitReport]) -> FitReport:
    reports = answers.results
    merged = FitReport(
        header=answers.header(),
        nodes=answers.rows(lambda report: report.nodes),
        quotas=answers.rows(lambda report: report.quotas),
        unchecked=answers.reasons(lambda report: report.unchecked),
        estimated=any(report.estimated for report in reports.values()),
    )
    if not (explanations := {name: report.explanation for name, report in reports.items() if report.explanation}):
        return merged
    fitting = [name for name, report in reports.items() if report.fits]
    undecided = [*answers.failures, *(name for name, report in reports.items() if report.fits is None)]
    causes = [explanation.cause for explanation in explanations.values()]
    if fitting:
        fits, cause, summary = True, str(Cause.NONE), f"It would start now in {', '.join(fitting)}."
    elif undecided:
        fits, cause, summary = None, Cause.UNKNOWN, f"Cannot tell whether it would start in {', '.join(undecided)}."
    else:
        fits, cause, summary = False, causes[0], "It would not start now in any of these clusters."
    evidence = tuple(Evidence(source=name, text=explanation.summary) for name, explanation in explanations.items())
    return replace(
        merged,
        fits=fits,
        pods_placed=max(
            (report.pods_placed for report in reports.values() if report.pods_placed is not None), default=None
        ),
        explanation=Explanation(cause=cause, summary=summary, evidence=evidence),
    )
