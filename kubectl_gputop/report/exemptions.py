"""Findings that are shown, but are nobody's problem."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import MINUTE
from kubectl_gputop.report.evidence import Evidence

_BOOT_SECONDS = 15 * MINUTE


def soften(findings: Iterable[Finding], seen: Evidence) -> list[Finding]:
    """Findings that are exempted, or are on a node that comes or goes, become `info`."""
    jobs, softened = {job.key: job for job in seen.report.jobs}, []
    for finding in findings:
        affected = [jobs[one.key] for one in finding.jobs if one.key in jobs]
        if finding.jobs and not affected:  # A live view's job has gone since the rule ran.
            continue
        node = seen.join.nodes.get(finding.node or "")
        if exempter := _exempter(finding, affected, seen.join.nodes):
            finding = replace(finding, severity=Severity.INFO, exempted_by=exempter)
        elif node and not finding.id.startswith("job-") and (excuse := _excuse(node, seen.now)):
            finding = replace(finding, severity=Severity.INFO, message=f"{finding.message} The node {excuse}.")
        softened.append(finding)
    return softened


def _exempter(finding: Finding, jobs: Sequence[Job], nodes: Mapping[str, Node]) -> str | None:
    if jobs and all(finding.id in job.ignored for job in jobs):
        return f"job {jobs[0].namespace}/{jobs[0].name}"
    for job in jobs:
        for instance in job.instances:
            if finding.id in instance.pod.ignored and finding.pod in (None, instance.pod.name) and len(jobs) == 1:
                return f"pod {job.namespace}/{instance.pod.name}"
    node = nodes.get(finding.node or "")
    return f"node {node.name}" if node and finding.id in node.ignored else None


def _excuse(node: Node, now: float) -> str | None:
    if node.leaving:
        return "is being removed"
    if node.allocated:
        return None
    if not node.schedulable:
        return "is cordoned and empty"
    return "has only just joined" if node.joined_at and now - node.joined_at < _BOOT_SECONDS else None
