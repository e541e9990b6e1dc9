"""`metrics-missing`, and what every other rule says about a job or a node that has no samples."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Instance, Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.exemptions import suppression_reason
from kubectl_gputop.rules.rule import CannotTell, Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.subjects import cannot_tell, job_finding, node_finding

# Whoever exempts one of these has accepted that samples are missing.
_ACCEPTS_MISSING_SAMPLES = frozenset({"metrics-missing", "gpu-missing"})


def is_partly_sampled(ctx: RuleContext, instance: Instance) -> bool:
    """Tell whether some of an instance's whole GPUs report and others, which should by now, do not."""
    return (
        0 < instance.usage.reporting < instance.allocated.gpus
        and not instance.allocated.claims
        and ctx.has_run_for(instance, ctx.metrics.fresh_seconds)
        and not ctx.snapshot.is_sharing(instance)
    )


def without_samples(ctx: RuleContext, job: Job, instances: Iterable[Instance]) -> CannotTell | NotApplicable:
    """Judge a job that a rule cannot clear because some of these instances' GPUs have no sample."""
    for instance in instances:
        node = ctx.snapshot.nodes.get(instance.pod.node or "")
        ignored = job.ignored | instance.pod.ignored | (node.ignored if node else frozenset())
        is_due = ctx.snapshot.lacks_samples(instance) or is_partly_sampled(ctx, instance)
        if is_due and not ignored & _ACCEPTS_MISSING_SAMPLES:
            return cannot_tell(job, "samples are missing")
    return NotApplicable(job.path, "no samples are expected of its GPUs")


def unscraped_nodes(ctx: RuleContext) -> dict[str, Node]:
    """Return the GPU nodes in view of which no device has a fresh sample."""
    due = (node for node in ctx.nodes if node.expects_samples and ctx.metrics.covers_free_gpus)
    # An unused MIG or DRA device may have samples without a duty cycle.
    return {node.name: node for node in due if not (node.usage.reporting or (node.modes and node.sampled_cards))}


def unscraped_node(ctx: RuleContext, node: Node) -> CannotTell | NotApplicable:
    if node.ignored & _ACCEPTS_MISSING_SAMPLES or suppression_reason(node, ctx.now):
        return NotApplicable(node.name, "no samples are expected of its GPUs")
    return CannotTell(node.name, "samples are missing", node.ignored)


def unseen_cards(ctx: RuleContext) -> list[CannotTell | NotApplicable]:
    """Return what a rule on cards says about the nodes and the jobs whose cards it cannot see at all."""
    nodes = unscraped_nodes(ctx)
    judgements = [unscraped_node(ctx, node) for node in nodes.values()]
    for job in ctx.jobs:
        unseen = [
            instance
            for instance in job.instances
            if instance.allocated and not instance.devices and instance.pod.node not in nodes
        ]
        # In the whole cluster, a node's series show its cards even if they name no pod.
        if unseen and not (ctx.whole_cluster and ctx.metrics.covers_free_gpus):
            judgements.append(without_samples(ctx, job, unseen))
    return judgements


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    unscraped = unscraped_nodes(ctx)
    if not ctx.snapshot.samples.by_card and (ctx.metrics.warnings or ctx.metrics.source == "none"):
        instances = (instance for job in ctx.jobs for instance in job.instances)
        if not (unscraped or any(map(ctx.snapshot.lacks_samples, instances))):
            raise NotApplicableError("no samples are expected yet")
        # There is one cause, and the warning names it.
        message = "no GPU has a fresh sample."
        yield Finding(id=METRICS_MISSING.id, severity=Severity.UNKNOWN, note="no samples", message=message)
        return
    for node in ctx.nodes:
        if node.name in unscraped:
            message = "has no fresh GPU sample"
            yield node_finding(ctx, METRICS_MISSING.id, Severity.UNKNOWN, node, "no samples", message)
        elif node.expects_samples:
            yield Fine(node.name)
    nodes = {node.name: node for node in ctx.nodes}
    for job in ctx.allocated_jobs:
        if job.usage.reporting >= job.usage.expected:
            yield Fine(job.path)
        else:
            findings: list[Judgement] = list(_judge_job(ctx, job, nodes, unscraped))
            yield from findings or [NotApplicable(job.path, "its samples are not due yet, or its whole node has none")]


def _judge_job(ctx: RuleContext, job: Job, nodes: dict[str, Node], unscraped: dict[str, Node]) -> Iterator[Finding]:
    unsampled = [
        instance
        for instance in job.instances
        if ctx.snapshot.lacks_samples(instance) and instance.pod.node not in unscraped
    ]
    if unsampled:
        names = join_truncated(f"{instance.pod.name} on {instance.pod.node}" for instance in unsampled)
        pods = "its pod" if len(unsampled) == 1 else "its pods"
        yield _job_finding(job, "no samples", f"has no fresh sample for {pods} {names}.", unsampled[0], unsampled)
    for instance in (instance for instance in job.instances if is_partly_sampled(ctx, instance)):
        pod, node = instance.pod, nodes.get(instance.pod.node or "")
        # If the node itself is short of cards, gpu-missing says so.
        if node.usage.reporting >= node.total_gpus if node else pod.node not in ctx.snapshot.nodes:
            message = f"has samples for only {instance.usage.reporting} of the GPUs of {pod.name} on {pod.node}."
            yield _job_finding(job, "samples missing", message, instance)


def _job_finding(job: Job, note: str, message: str, culprit: Instance, concerned: Sequence[Instance] = ()) -> Finding:
    finding = job_finding(METRICS_MISSING.id, job, note, message, culprit=culprit, concerned=concerned)
    return replace(finding, severity=Severity.UNKNOWN, about_job=False)


METRICS_MISSING: Rule = Rule(id="metrics-missing", judge=_judge, samples=SampleUse.OPTIONAL)
