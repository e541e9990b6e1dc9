"""This module defines what `check` and `doctor` print."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from kubectl_gputop.commands.check import CheckResult
from kubectl_gputop.commands.doctor.report import DoctorReport, Step
from kubectl_gputop.model.findings import CheckStatus, Finding, Severity, Verdict
from kubectl_gputop.model.units import join_truncated, pluralize
from kubectl_gputop.render.documents import Document, build_document
from kubectl_gputop.render.items import FindingItem, StepItem, check_item, finding_item, step_item, timestamp
from kubectl_gputop.render.jobs import finding_line
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color, CommandCell, printable, sample_age
from kubectl_gputop.render.views import View

_STEP_MARKS = {True: Cell("ok", Color.GOOD), False: Cell("FAIL", Color.BAD), None: Cell("-", Color.FAINT)}
_FINDING_COLUMNS: list[Column[Finding]] = [Column(id="finding", header="", cell=finding_line)]
_STEP_COLUMNS: list[Column[Step]] = [
    Column(id="ok", header="", cell=lambda step: _STEP_MARKS[step.ok]),
    Column(id="step", header="", cell=lambda step: Cell(step.step)),
    Column(id="detail", header="", cell=lambda step: Cell(step.detail)),
]


def verdict_line(result: CheckResult) -> Cell:
    if result.verdict is Verdict.UNKNOWN:
        return Cell(f"Could not tell: {result.unknown_reasons[0].rstrip('.')}.", Color.WARN)
    counts = Counter(finding.severity for finding in result.findings)
    problems = ", ".join(
        pluralize(counts[severity], severity.value)
        for severity in (Severity.ERROR, Severity.WARNING)
        if counts[severity]
    )
    scope = pluralize(len(result.jobs), "job")
    scope += f" and {pluralize(len(result.nodes), 'node')}" if result.nodes else ""
    if result.verdict is Verdict.FAILED:
        return Cell(f"Failed: {problems} in {scope}.{sample_age(result.header)}", Color.BAD)
    tolerated = f", with {problems} (--fail-on warning would fail)" if problems else ""
    return Cell(f"Passed: {scope}{tolerated}.{sample_age(result.header)}", Color.GOOD)


def _check_blocks(result: CheckResult, wide: bool) -> list[Block]:
    blocks: list[Block] = []
    if result.findings:
        blocks += [Table(columns=_FINDING_COLUMNS, rows=result.findings, wraps_last=True), Cell("")]
    groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for check in result.checks:
        applied = check.status in (CheckStatus.PASSED, CheckStatus.FAILED)
        groups[("Checked", None) if applied else (check.status.title(), check.reason)].append(check.id)
    if wide or result.unknown_reasons or any(check.status is CheckStatus.UNKNOWN for check in result.checks):
        for (title, reason), ids in sorted(groups.items(), key=lambda group: group[0][0]):
            blocks.append(Cell(f"{title}: {', '.join(ids)}" + (f" ({reason})" if reason else ""), Color.FAINT))
    else:
        checked = len(groups["Checked", None])
        counts = f"{pluralize(checked, 'rule')} checked, {len(result.checks) - checked} skipped (-o wide lists them)."
        blocks.append(Cell(counts, Color.FAINT))
    return [*blocks, verdict_line(result)]


def _check_document(result: CheckResult) -> Document:
    return build_document(
        "FindingList",
        result.header,
        verdict=result.verdict.name.lower(),
        doubts=list(result.unknown_reasons),
        checks=[check_item(check) for check in result.checks],
        items=[finding_item(finding) for finding in result.findings],
    )


def _junit(result: CheckResult) -> str:
    """Write a test case for each rule. There are failures or errors exactly when the exit code is 1 or 3."""
    suite = ElementTree.Element("testsuite", name="gputop", timestamp=timestamp(result.header.now) or "")

    def add_case(name: str, tag: str, lines: Sequence[str]) -> None:
        element = ElementTree.SubElement(suite, "testcase", classname="gputop", name=name)
        if lines:
            summary = {} if tag == "system-out" else {"message": printable(lines[0])}
            ElementTree.SubElement(element, tag, summary).text = "\n".join(map(printable, lines))

    for check in result.checks:
        findings = [finding for finding in result.findings if finding.id == check.id]
        lines = [finding_line(finding).text for finding in findings]
        if any(finding.severity in result.failing for finding in findings):
            add_case(check.id, "failure", lines)
        elif check.status is CheckStatus.UNKNOWN and result.unknown_reasons:
            add_case(check.id, "error", lines or [check.reason or ""])
        elif check.status in (CheckStatus.SKIPPED, CheckStatus.UNKNOWN):
            add_case(check.id, "skipped", [check.reason or ""])
        else:
            add_case(check.id, "system-out", lines)
    add_case("could-see", "error", result.unknown_reasons)
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    root = ElementTree.Element("testsuites", {name: suite.attrib[name] for name in ("tests", "failures", "errors")})
    root.append(suite)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, "us-ascii", xml_declaration=True), "ascii") + "\n"


def _doctor_blocks(result: DoctorReport, wide: bool) -> list[Block]:
    blocks: list[Block] = [Table(columns=_STEP_COLUMNS, rows=result.steps, wraps_last=True)]
    failed = [step for step in result.steps if step.ok is False]
    for step in failed:
        blocks += [Cell(""), Cell(f"To fix {step.step}:", Color.STRONG)]
        blocks += [
            (CommandCell if line.startswith("kubectl ") else Cell)(f"  {line}") for line in (step.fix or "").split("\n")
        ]
    if failed:
        return blocks
    if optional := [step.step for step in result.steps if step.ok is None and step.fix]:
        summary = f"Every needed step works. Optional and missing: {', '.join(optional)} (-o yaml has the fixes)."
    else:
        summary = "Every step works."
    return [*blocks, Cell(""), Cell(summary, Color.GOOD)]


def _step_items(result: DoctorReport) -> list[StepItem]:
    return [step_item(step) for step in result.steps]


CHECK: View[CheckResult] = View(
    blocks=_check_blocks,
    document=_check_document,
    csv=lambda result: item_columns(FindingItem, [finding_item(finding) for finding in result.findings]),
    names=lambda result: (finding.id for finding in result.findings),
    formats={"junit": lambda result, streaming: _junit(result)},
)
DOCTOR: View[DoctorReport] = View(
    blocks=_doctor_blocks,
    document=lambda result: build_document("DoctorReport", result.header, items=_step_items(result)),
    csv=lambda result: item_columns(StepItem, _step_items(result)),
    names=lambda result: (step.step for step in result.steps),
)


def progress_line(result: CheckResult) -> str:
    """Say in one line what a check is still waiting for. It has no figure that changes with every sample."""
    states = [
        f"{job.name} is {job.status}, with {job.allocated.gpus} of {pluralize(job.requested.gpus, 'GPU')}"
        for job in result.jobs[:1]
        if len(result.jobs) == 1
    ]
    blocking = (finding for finding in result.findings if finding.severity in (*result.failing, Severity.UNKNOWN))
    obstacles = list(dict.fromkeys(f"{finding.id} ({finding.note})" for finding in blocking))
    return "; ".join([*states, join_truncated(obstacles) or "not everything can be seen yet"])
