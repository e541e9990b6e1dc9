"""Findings that are shown, but are nobody's problem."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import MINUTE
from kubectl_gputop.report.evidence import RuleContext

_BOOT_SECONDS = 15 * MINUTE


def soften(findings: Iterable[Finding], ctx: RuleContext) -> list[Finding]:
    """Findings that are exempted, or are on a node that comes or goes, become `info`."""
    jobs, softened = {job.key: job for job in ctx.report.jobs}, []
    for finding in findings:
        affected = [jobs[one.key] for one in finding.jobs if one.key in jobs]
        if finding.jobs and not affected:  # A live view's job has gone since the rule ran.
            continue
        node = ctx.join.nodes.get(finding.node or "")
        if exempter := _exempter(finding, affected, ctx.join.nodes):
            finding = replace(finding, severity=Severity.INFO, exempted_by=exempter)
        elif node and not finding.id.startswith("job-") and (excuse := _excuse(node, ctx.now)):
            finding = replace(finding, severity=Severity.INFO, message=f"{finding.message} The node {excuse}.")
        softened.append(finding)
    return softened


def _exempter(finding: Finding, jobs: Sequence[Job], nodes: Mapping[str, Node]) -> str | None:
    if jobs and all(finding.id in job.ignored for job in jobs):
        return f"job {jobs[0].namespace}/{jobs[0].name}"

    def by_node(name: str | None) -> str | None:
        return f"node {name}" if name and name in nodes and finding.id in nodes[name].ignored else None

    pods = [
        one.pod
        for job in jobs
        for one in job.instances
        if one.pod.name in finding.concerned or one.pod.name == finding.pod or (not finding.pod and one.requested)
    ]
    each = [f"pod {pod.namespace}/{pod.name}" if finding.id in pod.ignored else by_node(pod.node) for pod in pods]
    if each and all(each):
        return each[0]
    return None if finding.concerned else by_node(finding.node)


def _excuse(node: Node, now: float) -> str | None:
    if node.leaving:
        return "is being removed"
    if node.allocated:
        return None
    if not node.schedulable:
        return "is cordoned and empty"
    return "has only just joined" if node.joined_at and now - node.joined_at < _BOOT_SECONDS else None
