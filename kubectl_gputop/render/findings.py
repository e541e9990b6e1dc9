"""Findings as lines, and as the table that `check` and the live screen share."""

from collections import Counter
from collections.abc import Iterable

from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.tables import Column, Table
from kubectl_gputop.render.text import Cell, Color

_COLORS = {Severity.ERROR: Color.BAD, Severity.WARNING: Color.WARN, Severity.UNKNOWN: Color.WARN}


def finding_color(finding: Finding) -> Color:
    return _COLORS.get(finding.severity, Color.FAINT)


def finding_message(finding: Finding) -> str:
    return finding.message + (f" (ignored by the annotation on {finding.exempted_by})" if finding.exempted_by else "")


def finding_line(finding: Finding) -> Cell:
    line = f"{finding.severity}: {finding.id}: {text.in_context(finding.context, finding_message(finding))}"
    return Cell(line, finding_color(finding))


def problem_counts(findings: Iterable[Finding]) -> str:
    """Count the errors and the warnings. The text is empty if there are none."""
    counts = Counter(finding.severity for finding in findings)
    severities = (severity for severity in (Severity.ERROR, Severity.WARNING) if counts[severity])
    return ", ".join(pluralize(counts[severity], severity.value) for severity in severities)


def _gpus(finding: Finding) -> int:
    return sum(job.gpus for job in finding.jobs)


def urgency(finding: Finding) -> tuple[int, int]:
    """Return a key that sorts the worst finding first."""
    return list(Severity).index(finding.severity), -_gpus(finding)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=urgency)


def _subject(finding: Finding) -> str:
    is_of_pod = finding.about_job or (finding.pod and finding.severity is Severity.UNKNOWN)
    if finding.node and not is_of_pod:
        index = finding.evidence.get("index")
        return finding.node if index is None else f"{finding.node} GPU {index}"
    return join_truncated([f"{job.namespace}/{job.name}" for job in finding.jobs], 1) or "cluster"


def _owners_cell(finding: Finding) -> Cell:
    owners = dict.fromkeys(job.owner for job in finding.jobs if job.owner)
    return Cell(join_truncated(owners, 1)) if owners else text.NOT_APPLICABLE


def _length(finding: Finding, now: float) -> str:
    return "-" if finding.since is None else ">" * bool(finding.evidence.get("atLeast")) + duration(now - finding.since)


def _problem_cell(finding: Finding, now: float) -> Cell:
    length = _length(finding, now)
    problem = (finding.brief or finding.short_note).removesuffix(f" {length}").replace(f" {length} ago", "")
    if finding.about_job and finding.pod and finding.pod_note:
        pod = finding.pod.removeprefix(f"{finding.jobs[0].name}-")
        problem += "" if pod in problem else f"; see {pod}"
    return Cell(finding_message(finding), brief=problem + " (ignored)" * bool(finding.exempted_by))


def finding_table(findings: Iterable[Finding], now: float) -> Table[Finding]:
    """Return the findings, the worst first. OWNER and GPUS are those of the jobs that each affects."""
    columns: list[Column[Finding]] = [
        Column("SEVERITY", lambda row: Cell(row.severity.value, finding_color(row))),
        Column("RULE", lambda row: Cell(row.id), priority=3),
        Column("WHAT", lambda row: Cell(_subject(row)), id="name"),
        Column("OWNER", _owners_cell, priority=1, is_relevant=lambda row: any(job.owner for job in row.jobs)),
        Column("GPUS", lambda row: Cell(str(_gpus(row) or "-")), sort_key=lambda row: (_gpus(row),), priority=1),
        Column(
            "FOR",
            lambda row: Cell(_length(row, now)),
            sort_key=lambda row: (row.since and now - row.since,),
            priority=2,
        ),
        Column("PROBLEM", lambda row: _problem_cell(row, now)),
    ]
    return Table(columns=columns, rows=worst_first(findings), ends_in_prose=True, wraps_last=True)
