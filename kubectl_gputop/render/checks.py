"""What `check` prints."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from kubectl_gputop.commands.check import CheckResult
from kubectl_gputop.model.findings import NODES_UNREAD, CheckStatus, Severity, Verdict
from kubectl_gputop.model.jobs import Status
from kubectl_gputop.model.units import join_truncated, pluralize
from kubectl_gputop.render.documents import Document, DocumentItem, build_document
from kubectl_gputop.render.explanations import ExplanationItem, explanation_blocks, explanation_item
from kubectl_gputop.render.findings import finding_line, finding_table, problem_counts, worst_first
from kubectl_gputop.render.items import FindingItem, Item, finding_item
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Style, paragraphs
from kubectl_gputop.render.text import Cell, Color, sample_age
from kubectl_gputop.render.views import View

_SPELLED_OUT = 3


class _CheckItem(Item, kw_only=True):
    id: str
    status: str
    reason: str | None
    judged: int
    not_judged: int


class FindingListDocument(DocumentItem, kw_only=True):
    """From `check`. `doubts` says why an absence of findings would not show that all is well."""

    kind: Literal["FindingList"]
    verdict: Literal["passed", "failed", "unknown"]
    doubts: list[str]
    explanation: ExplanationItem | None
    checks: list[_CheckItem]
    items: list[FindingItem]


def verdict_line(result: CheckResult) -> Cell:
    if result.verdict is Verdict.UNKNOWN:
        return Cell(f"Could not tell: {result.unknown_reasons[0].rstrip('.')}.", Color.WARN)
    problems = problem_counts(result.findings)
    scope = pluralize(len(result.jobs), "job")
    scope += f" and {pluralize(len(result.nodes), 'node')}" if result.nodes else ""
    if result.verdict is Verdict.FAILED:
        return Cell(f"Failed: {problems} in {scope}.{sample_age(result.header)}", Color.BAD)
    tolerated = f", with {problems} (--fail-on warning would fail)" if problems else ""
    return Cell(f"Passed: {scope}{tolerated}.{sample_age(result.header)}", Color.GOOD)


def _rule_lines(result: CheckResult, wide: bool) -> list[Block]:
    """List the rules that could not tell or see the nodes, and with `wide` all of them.

    A job that has not started, or a finding, already says why a rule cannot tell.
    """
    explained = {finding.id for finding in result.findings if finding.severity is Severity.UNKNOWN}
    groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for check in result.checks:
        applied = check.status in (CheckStatus.PASSED, CheckStatus.FAILED)
        is_unknown = check.status is CheckStatus.UNKNOWN and not result.not_started and check.id not in explained
        if wide or is_unknown or check.reason == NODES_UNREAD:
            groups[("Checked", None) if applied else (check.status.title(), check.reason)].append(check.id)
    return [
        Cell(f"{title}: {', '.join(ids)}" + (f" ({reason})" if reason else ""), Color.FAINT)
        for (title, reason), ids in sorted(groups.items(), key=lambda group: group[0][0])
    ]


def _check_blocks(result: CheckResult, wide: bool, details: Sequence[Block] = ()) -> list[Block]:
    now = result.header.now
    doubts = result.unknown_reasons[result.verdict is Verdict.UNKNOWN :]
    warned = {warning.message for warning in result.header.warnings}
    return paragraphs(
        [
            verdict_line(result),
            *(Cell(f"Also: {doubt}", Color.WARN) for doubt in doubts if doubt not in warned),
        ],
        [finding_table(result.findings, now)] if result.findings else [],
        explanation_blocks(result.explanation, wide) if result.explanation else details,
        _rule_lines(result, wide),
    )


def _screen_blocks(result: CheckResult, style: Style) -> list[Block]:
    """In a terminal the table has only a few words for each finding, so the worst are written out below it."""
    findings = worst_first(result.findings)
    worst = [finding for finding in findings if finding.severity in result.failing][:_SPELLED_OUT] or findings[:1]
    more = [Cell("-o wide writes out every finding.", Color.FAINT)] * (len(findings) > len(worst))
    return _check_blocks(result, False, [*map(finding_line, worst), *more])


def cause_lines(result: CheckResult) -> list[str]:
    """Return `why`'s cause and summary, and then its evidence."""
    if not (explanation := result.explanation):
        return []
    evidence = dict.fromkeys(f"{fact.source}: {fact.text}" for fact in explanation.evidence)
    return [f"{explanation.cause}: {explanation.summary}", *list(evidence)[:3]]


def _check_document(result: CheckResult) -> Document:
    return build_document(
        FindingListDocument,
        result.header,
        verdict=result.verdict.name.lower(),
        doubts=list(result.unknown_reasons),
        explanation=result.explanation and explanation_item(result.jobs[0], result.explanation),
        checks=[_CheckItem.of(check, status=check.status.value) for check in result.checks],
        items=[finding_item(finding) for finding in result.findings],
    )


CHECK: View[CheckResult] = View(
    blocks=_check_blocks,
    screen=_screen_blocks,
    document=_check_document,
    csv=lambda result: item_columns(FindingItem, [finding_item(finding) for finding in result.findings]),
    names=lambda result: (finding.id for finding in result.findings),
)


def progress_line(result: CheckResult) -> str:
    """Say in one line what a check is still waiting for. It has no figure that changes with every sample."""
    states = [
        f"{job.name} is {job.status}, with {job.allocated.gpus} of {pluralize(job.requested.gpus, 'GPU')}"
        for job in result.jobs
        if len(result.jobs) == 1 and not (result.not_started and job.status is Status.RUNNING)
    ]
    blocking = (finding for finding in result.findings if finding.severity in (*result.failing, Severity.UNKNOWN))
    obstacles = list(dict.fromkeys(f"{finding.id} ({finding.note})" for finding in blocking))
    return "; ".join([*states, join_truncated(obstacles) or result.not_started or "some data is still missing"])
