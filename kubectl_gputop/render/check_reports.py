"""This module prints the result of `check` as GitHub annotations, as Markdown and as Prometheus metrics."""

from msgspec.structs import replace

from kubectl_gputop.commands.check import CheckResult
from kubectl_gputop.model.findings import Check, CheckStatus, Finding, Severity, Verdict
from kubectl_gputop.render.checks import CHECK, verdict_line
from kubectl_gputop.render.markdown import to_markdown
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color, printable

_ANNOTATION_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.UNKNOWN: "warning"}
# A Pushgateway and a scrape both replace `job` with their own, so `job_name` repeats it.
_FINDING_LABELS = ("id", "severity", "namespace", "job", "job_name", "node")


def _message(finding: Finding) -> str:
    return finding.message + (f" (ignored by the annotation on {finding.exempted_by})" if finding.exempted_by else "")


def to_annotations(result: CheckResult) -> str:
    """Write a workflow command for each finding and each blind spot, and one for the verdict."""
    annotations = [
        (
            "error" if finding.severity in result.failing else _ANNOTATION_LEVELS.get(finding.severity, "notice"),
            finding.id,
            _message(finding),
        )
        for finding in result.findings
    ]
    annotations += [("warning", "could-see", reason) for reason in result.unknown_reasons]
    level = "notice" if result.verdict is Verdict.PASSED else "error"
    annotations.append((level, "gputop", verdict_line(result).text))
    # The runner decodes %0A as a line break, and `printable` leaves no real one to start another command.
    return "".join(
        f"::{level} title={title}::{printable(message).replace('%', '%25')}\n" for level, title, message in annotations
    )


_FINDING_COLUMNS: list[Column[Finding]] = [
    Column(id="severity", header="Severity", cell=lambda finding: Cell(finding.severity.value)),
    Column(id="rule", header="Rule", cell=lambda finding: Cell(finding.id)),
    Column(id="finding", header="Finding", cell=lambda finding: Cell(_message(finding))),
]
_UNAPPLIED_COLUMNS: list[Column[Check]] = [
    Column(id="rule", header="Rule", cell=lambda check: Cell(check.id)),
    Column(id="status", header="Status", cell=lambda check: Cell(check.status.value)),
    Column(id="reason", header="Reason", cell=lambda check: Cell(check.reason or "")),
]


def to_summary(result: CheckResult) -> str:
    """Write the verdict, the findings, the blind spots and the rules that were not applied."""
    # The line of an unknown verdict already quotes the first reason.
    reasons = result.unknown_reasons[1:] if result.verdict is Verdict.UNKNOWN else result.unknown_reasons
    unapplied = [check for check in result.checks if check.status in (CheckStatus.UNKNOWN, CheckStatus.SKIPPED)]
    blocks: list[Block] = [
        Cell(verdict_line(result).text, Color.STRONG),
        Table(columns=_FINDING_COLUMNS, rows=result.findings),
        *(Cell(f"Could not tell: {reason}") for reason in reasons),
        Table(columns=_UNAPPLIED_COLUMNS, rows=unapplied),
    ]
    return to_markdown(blocks)


def to_metrics(result: CheckResult) -> str:
    """Write Prometheus's text format. Findings that have the same labels, as on two GPUs of a job, share a series."""
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()
    findings = Gauge("gputop_finding", "A finding of the last check.", _FINDING_LABELS, registry=registry)
    for finding in result.findings:
        for namespace, name in [(job.namespace, job.name) for job in finding.jobs] or [("", "")]:
            labels = (finding.id, finding.severity.value, namespace, name, name, finding.node or "")
            findings.labels(*map(printable, labels)).set(1)
    verdicts = Gauge("gputop_check_verdict", "1 for the verdict of the last check.", ["verdict"], registry=registry)
    for verdict in Verdict:
        verdicts.labels(verdict.name.lower()).set(verdict is result.verdict)
    Gauge("gputop_check_timestamp_seconds", "When the last check ran.", registry=registry).set(result.header.now)
    return generate_latest(registry).decode()


CHECK_WITH_REPORTS = replace(
    CHECK,
    formats={
        **CHECK.formats,
        "github": lambda result, streaming: to_annotations(result),
        "markdown": lambda result, streaming: to_summary(result),
        "prometheus": lambda result, streaming: to_metrics(result),
    },
)
