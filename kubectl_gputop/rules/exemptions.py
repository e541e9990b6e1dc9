"""Lowers a finding to `info` if someone has exempted it, or if its node is coming or going."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.node_health import Health
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import MINUTE
from kubectl_gputop.rules.context import RuleContext

UNHEALTHY_ID = "node-unhealthy"
_BOOT_SECONDS = 15 * MINUTE


def apply_exemptions(findings: Iterable[Finding], ctx: RuleContext) -> list[Finding]:
    findings, nodes, result = list(findings), ctx.snapshot.nodes, []
    jobs = {job.key: job for job in ctx.jobs}
    # Most jobs may be long finished, so the others are searched only for a name that needs it.
    if names := {job_ref.name for finding in findings for job_ref in finding.jobs if job_ref.key not in jobs}:
        jobs |= {job.key: job for job in ctx.snapshot.jobs if job.name in names}
    for finding in findings:
        affected = [jobs[job_ref.key] for job_ref in finding.jobs if job_ref.key in jobs]
        if finding.jobs and not affected:  # A live view's job has gone since the rule ran.
            continue
        node = nodes.get(finding.node or "")
        if annotated := _annotated_object(finding, affected, nodes):
            finding = replace(finding, severity=Severity.INFO, exempted_by=annotated)
        elif node and not finding.about_job and (reason := _excuse(finding, node, ctx.now)):
            finding = replace(finding, severity=Severity.INFO, message=f"{finding.message} The node {reason}.")
        result.append(finding)
    return result


def _annotated_object(finding: Finding, jobs: Sequence[Job], nodes: Mapping[str, Node]) -> str | None:
    """Return the job, pod or node whose `gputop/ignore` annotation covers the finding."""
    if jobs and all(finding.id in job.ignored for job in jobs):
        return f"job {jobs[0].path}"

    def by_node(name: str | None) -> str | None:
        return f"node {name}" if name and name in nodes and finding.id in nodes[name].ignored else None

    def by_pod(pod: Pod) -> str | None:
        return f"pod {pod.namespace}/{pod.name}" if finding.id in pod.ignored else by_node(pod.node)

    named = finding.concerned | {finding.pod}
    exemptions = [
        by_pod(instance.pod)
        for job in jobs
        for instance in job.instances
        if instance.pod.name in named or (not finding.pod and instance.requested)
    ]
    if exemptions and all(exemptions):
        return exemptions[0]
    return None if finding.concerned else by_node(finding.node)


def _excuse(finding: Finding, node: Node, now: float) -> str | None:
    # A health agent cordons and drains by itself, so that does not show that anyone knows.
    if finding.severity is Severity.INFO or (finding.id == UNHEALTHY_ID and not node.leaving):
        return None
    return suppression_reason(node, now)


def suppression_reason(node: Node, now: float) -> str | None:
    if node.leaving:
        return "is being removed"
    if node.reports(Health.MAINTENANCE):
        return "is under maintenance"
    if node.allocated:
        return None
    if not node.schedulable:
        return "is cordoned and empty"
    return "has only just joined" if node.joined_at and now - node.joined_at < _BOOT_SECONDS else None
