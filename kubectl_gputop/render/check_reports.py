"""The reports of `check` for CI: JUnit, GitHub annotations, Markdown and Prometheus metrics."""

from collections.abc import Sequence
from xml.etree import ElementTree

from msgspec.structs import replace

from kubectl_gputop.commands.check import CheckResult
from kubectl_gputop.model.findings import Check, CheckStatus, Severity, Verdict
from kubectl_gputop.render.checks import CHECK, cause_lines, verdict_line
from kubectl_gputop.render.findings import finding_line, finding_message, finding_table
from kubectl_gputop.render.items import timestamp
from kubectl_gputop.render.markdown import to_markdown
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color, clusters, in_context, printable

_ANNOTATION_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.UNKNOWN: "warning"}
# A Pushgateway and a scrape both replace `job` with their own, so `job_name` repeats it.
_FINDING_LABELS = ("id", "severity", "namespace", "job", "job_name", "node", "context")


def to_junit(result: CheckResult) -> str:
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
            add_case(check.id, "failure", [*lines, *cause_lines(result)])
        elif check.status is CheckStatus.UNKNOWN and result.unknown_reasons:
            add_case(check.id, "error", lines or [check.reason or ""])
        elif check.status in (CheckStatus.SKIPPED, CheckStatus.UNKNOWN):
            add_case(check.id, "skipped", [check.reason or ""])
        else:
            add_case(check.id, "system-out", lines)
    add_case("could-see", "error", result.unknown_reasons and [*result.unknown_reasons, *cause_lines(result)])
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    root = ElementTree.Element("testsuites", {name: suite.attrib[name] for name in ("tests", "failures", "errors")})
    root.append(suite)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, "us-ascii", xml_declaration=True), "ascii") + "\n"


def _headline(result: CheckResult) -> str:
    return verdict_line(result).text + (f" Checked {clusters(result.header)}." if result.header.context else "")


def to_annotations(result: CheckResult) -> str:
    """Write a workflow command for the verdict, the cause, each finding and each blind spot.

    GitHub shows only ten of each level, so the most important come first.
    """
    level = "notice" if result.verdict is Verdict.PASSED else "error"
    annotations = [(level, "gputop", _headline(result))]
    annotations += [(level, "why", " ".join(cause_lines(result)[:2]))] if result.explanation else []
    annotations += [
        (
            "error" if finding.severity in result.failing else _ANNOTATION_LEVELS.get(finding.severity, "notice"),
            finding.id,
            in_context(finding.context, finding_message(finding)),
        )
        for finding in result.findings
    ]
    annotations += [("warning", "could-see", reason) for reason in result.unknown_reasons]
    # The runner decodes %0A as a line break, and `printable` leaves no real one to start another command.
    return "".join(
        f"::{level} title={title}::{printable(message).replace('%', '%25')}\n" for level, title, message in annotations
    )


_UNAPPLIED_COLUMNS: list[Column[Check]] = [
    Column("RULE", lambda check: Cell(check.id)),
    Column("STATUS", lambda check: Cell(check.status.value)),
    Column("REASON", lambda check: Cell(check.reason or "")),
]


def to_summary(result: CheckResult) -> str:
    """Write the verdict, the findings, the blind spots and the rules that were not applied."""
    # The line of an unknown verdict already quotes the first reason.
    reasons = result.unknown_reasons[1:] if result.verdict is Verdict.UNKNOWN else result.unknown_reasons
    unapplied = [check for check in result.checks if check.status in (CheckStatus.UNKNOWN, CheckStatus.SKIPPED)]
    blocks: list[Block] = [
        Cell(_headline(result), Color.STRONG),
        *map(Cell, cause_lines(result)),
        finding_table(result.findings, result.header.now),
        *(Cell(f"Could not tell: {reason}") for reason in reasons),
        Table(columns=_UNAPPLIED_COLUMNS, rows=unapplied),
    ]
    return to_markdown(blocks)


def to_metrics(result: CheckResult) -> str:
    """Write Prometheus's text format. Findings that have the same labels, as on two GPUs of a job, share a series."""
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry, context = CollectorRegistry(), result.header.context
    findings = Gauge("gputop_finding", "A finding of the last check.", _FINDING_LABELS, registry=registry)
    for finding in result.findings:
        for namespace, name in [(job.namespace, job.name) for job in finding.jobs] or [("", "")]:
            labels = (
                finding.id,
                finding.severity.value,
                namespace,
                name,
                name,
                finding.node or "",
                finding.context or context,
            )
            findings.labels(*map(printable, labels)).set(1)
    if result.explanation:
        causes = Gauge("gputop_check_cause", "Why the named job does not run.", ["cause", "context"], registry=registry)
        causes.labels(result.explanation.cause, printable(result.jobs[0].context or context)).set(1)
    verdicts = Gauge(
        "gputop_check_verdict", "1 for the last check's verdict.", ["verdict", "context"], registry=registry
    )
    times = Gauge("gputop_check_timestamp_seconds", "When the last check ran.", ["context"], registry=registry)
    for name, outcome in result.verdicts or [(context, result.verdict)]:
        times.labels(printable(name)).set(result.header.now)
        for verdict in Verdict:
            verdicts.labels(verdict.name.lower(), printable(name)).set(verdict is outcome)
    return generate_latest(registry).decode()


CHECK_WITH_REPORTS = replace(
    CHECK,
    formats={
        "junit": lambda result, streaming: to_junit(result),
        "github": lambda result, streaming: to_annotations(result),
        "markdown": lambda result, streaming: to_summary(result),
        "prometheus": lambda result, streaming: to_metrics(result),
    },
)
