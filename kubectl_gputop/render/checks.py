"""What `check` and `doctor` print."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from kubectl_gputop.model.findings import CheckStatus, Finding, Severity, Verdict
from kubectl_gputop.model.reports import Report, Step
from kubectl_gputop.model.units import pluralize
from kubectl_gputop.render import documents
from kubectl_gputop.render.devices import sample_age
from kubectl_gputop.render.documents import Document, envelope, finding_item
from kubectl_gputop.render.jobs import finding_line
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color, printable
from kubectl_gputop.render.views import View

_MARKS = {True: Cell("ok", Color.GOOD), False: Cell("FAIL", Color.BAD), None: Cell("-", Color.FAINT)}


def _conclusion(report: Report) -> Cell:
    tally = Counter(finding.severity for finding in report.findings)
    found = ", ".join(pluralize(tally[one], one.value) for one in (Severity.ERROR, Severity.WARNING) if tally[one])
    scope = pluralize(len(report.jobs), "job") + (
        f" and {pluralize(len(report.nodes), 'node')}" if report.nodes else ""
    )
    if report.verdict is Verdict.UNKNOWN:
        return Cell(f"Could not tell: {report.doubts[0].rstrip('.')}.", Color.WARN)
    if report.verdict is Verdict.FAILED:
        return Cell(f"Failed: {found} in {scope}.{sample_age(report)}", Color.BAD)
    below = f", with {found} (--fail-on warning would fail)" if found else ""
    return Cell(f"Passed: {scope}{below}.{sample_age(report)}", Color.GOOD)


def _check_blocks(report: Report, wide: bool) -> list[Block]:
    blocks: list[Block] = []
    if report.findings:
        blocks += [Table([Column("", finding_line)], report.findings), Cell("")]
    groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for check in report.checks:
        applied = check.status in (CheckStatus.PASSED, CheckStatus.FAILED)
        groups[("Checked", None) if applied else (check.status.title(), check.reason)].append(check.id)
    for (title, reason), ids in sorted(groups.items(), key=lambda group: group[0][0]):
        blocks.append(Cell(f"{title}: {', '.join(ids)}" + (f" ({reason})" if reason else ""), Color.FAINT))
    return [*blocks, _conclusion(report)]


def _finding_list(report: Report) -> Document:
    checks = [{"id": check.id, "status": check.status.value, "reason": check.reason} for check in report.checks]
    items = [finding_item(finding) for finding in report.findings]
    return envelope(
        "FindingList", report, items, verdict=report.verdict.name.lower(), doubts=list(report.doubts), checks=checks
    )


def _junit(report: Report) -> str:
    """A test case for each rule. Failures and errors are there exactly when the exit code is 1 or 3."""
    suite = ElementTree.Element("testsuite", name="gputop", timestamp=documents.timestamp(report.now) or "")

    def case(name: str, result: str | None, lines: Sequence[str]) -> None:
        element = ElementTree.SubElement(suite, "testcase", classname="gputop", name=name)
        if result and lines:
            summary = {} if result == "system-out" else {"message": printable(lines[0])}
            ElementTree.SubElement(element, result, summary).text = "\n".join(map(printable, lines))

    for check in report.checks:
        own = [finding for finding in report.findings if finding.id == check.id]
        lines = [finding_line(finding).text for finding in own]
        if any(finding.severity in report.failing for finding in own):
            case(check.id, "failure", lines)
        elif check.status is CheckStatus.UNKNOWN and report.doubts:
            case(check.id, "error", lines or [check.reason or ""])
        elif check.status in (CheckStatus.SKIPPED, CheckStatus.UNKNOWN):
            case(check.id, "skipped", [check.reason or ""])
        else:
            case(check.id, "system-out", lines)
    case("could-see", "error", report.doubts)
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    root = ElementTree.Element("testsuites", {name: suite.attrib[name] for name in ("tests", "failures", "errors")})
    root.append(suite)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, "us-ascii", xml_declaration=True), "ascii") + "\n"


def _doctor_blocks(report: Report, wide: bool) -> list[Block]:
    columns: list[Column[Step]] = [
        Column("", lambda step: _MARKS[step.ok]),
        Column("", lambda step: Cell(step.step)),
        Column("", lambda step: Cell(step.detail)),
    ]
    blocks: list[Block] = [Table(columns, report.steps)]
    failed = [step for step in report.steps if step.ok is False]
    for step in failed:
        blocks += [Cell(""), Cell(f"To fix {step.step}:", Color.STRONG)]
        blocks += [Cell(f"  {line}") for line in (step.fix or "").split("\n")]
    return blocks if failed else [*blocks, Cell(""), Cell("Every step works.", Color.GOOD)]


def _step_item(step: Step) -> Document:
    return {"step": step.step, "ok": step.ok, "detail": step.detail, "fix": step.fix}


CHECK = View(
    _check_blocks,
    _finding_list,
    lambda report: (finding.id for finding in report.findings),
    lambda: finding_item(Finding("", Severity.INFO, "", "")),
    formats={"junit": lambda report, _: _junit(report)},
)
DOCTOR = View(
    _doctor_blocks,
    lambda report: envelope("DoctorReport", report, [_step_item(step) for step in report.steps]),
    lambda report: (step.step for step in report.steps),
    lambda: _step_item(Step("", None, "")),
)
