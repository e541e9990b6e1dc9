"""Rules on nodes: those that are not Ready, have lost a GPU, or have a GPU in use that no pod was given."""

from collections.abc import Iterator, Sequence

from kubectl_gputop.analysis.samples import is_exporter_name
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Instance
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import MIB, duration, pluralize
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.coverage import is_partly_sampled, unscraped_node, unscraped_nodes
from kubectl_gputop.rules.rule import CannotTell, Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.subjects import node_finding

_MAX_CARDS_IN_A_NODE = 16
_IN_USE_PERCENT = 10
# An unused card has up to several hundred MiB in the driver's hands.
_IN_USE_BYTES = 1024 * MIB


def _nodes_in_view(ctx: RuleContext) -> Sequence[Node]:
    if ctx.whole_cluster:
        return [node for node in ctx.nodes if node.has_gpus]
    if ctx.jobs_by_node and not ctx.snapshot.nodes:
        raise NotApplicableError("the nodes could not be read")
    return [node for name, node in ctx.snapshot.nodes.items() if name in ctx.jobs_by_node]


def _has_plain_cards(node: Node, devices: Sequence[Device]) -> bool:
    """Whether one unit of the node's GPU resource is one card."""
    unusual = any(device.shared or device.mig_instance is not None for device in devices)
    return not (node.modes or node.slots or unusual or node.total_gpus > _MAX_CARDS_IN_A_NODE)


def _judge_readiness(ctx: RuleContext) -> Iterator[Judgement]:
    for node in _nodes_in_view(ctx):
        if node.status == "Ready":
            yield Fine(node.name)
            continue
        since = node.status_since
        length = f" for {duration(ctx.now - since)}" if since else ""
        message = f"has not been Ready{length} (its status is {node.status})"
        note = f"{node.name} not ready"
        yield node_finding(ctx, NOT_READY.id, Severity.ERROR, node, note, message, since, status=node.status)


def _judge_missing_gpus(ctx: RuleContext) -> Iterator[Judgement]:
    if ctx.options.min_gpus:
        yield _judge_min_gpus(ctx, ctx.options.min_gpus)
    partly_sampled = {
        instance.pod.node: instance
        for job in ctx.jobs
        if job.usage.reporting < job.usage.expected
        for instance in job.instances
        if is_partly_sampled(ctx, instance)
    }
    unscraped = {node.name for node in unscraped_nodes(ctx)} if ctx.metrics.source != "none" else set()
    for node in _nodes_in_view(ctx):
        finding = _missing_gpu(ctx, node, partly_sampled.get(node.name))
        yield finding or (unscraped_node(ctx, node) if node.name in unscraped else Fine(node.name))


def _missing_gpu(ctx: RuleContext, node: Node, partly_sampled: Instance | None) -> Finding | None:
    devices: Sequence[Device] = ()
    expected, owner = 0, ""
    if ctx.whole_cluster and ctx.metrics.covers_free_gpus:
        devices, expected, owner = node.devices, node.total_gpus, "its"
    elif partly_sampled:
        devices, expected = partly_sampled.devices, partly_sampled.allocated.gpus
        owner = f"pod {partly_sampled.pod.name}'s"
    reporting = [device for device in devices if device.sampled_at]
    if node.unhealthy_gpus:
        problem = f"has {pluralize(node.total_gpus, 'GPU')}, of which only {node.allocatable_gpus} can be allocated"
    elif 0 < len(reporting) < expected and _has_plain_cards(node, reporting):
        labels = ", ".join(device.label for device in reporting)
        problem = f"has samples for only {len(reporting)} of {owner} {expected} GPUs (those are {labels})"
    else:
        return None
    return node_finding(
        ctx,
        GPU_MISSING.id,
        Severity.ERROR,
        node,
        f"GPU missing on {node.name}",
        f"{problem}. Drain and reboot the node",
        capacity=node.total_gpus,
        allocatable=node.allocatable_gpus,
        reporting=len(reporting) or None,
    )


def _judge_min_gpus(ctx: RuleContext, minimum: int) -> Judgement:
    nodes = [node for node in ctx.snapshot.nodes.values() if ctx.view.selection.node_selector.matches(node.labels)]
    gpus = sum(node.allocatable_gpus for node in nodes if node.status == "Ready")
    if gpus >= minimum:
        return Fine("the cluster")
    return Finding(
        id=GPU_MISSING.id,
        severity=Severity.ERROR,
        note="too few GPUs",
        message=f"the cluster has {pluralize(gpus, 'allocatable GPU')} on Ready nodes, "
        f"and --min-gpus asks for {minimum}.",
        evidence={"gpus": gpus, "minGpus": minimum},
    )


def _judge_unclaimed_gpus(ctx: RuleContext) -> Iterator[Judgement]:
    if not ctx.whole_cluster:
        raise NotApplicableError("it needs the whole cluster, with -A")
    holders = [instance for job in ctx.jobs for instance in job.instances if instance.allocated]
    if holders and not any(instance.devices for instance in holders):
        raise NotApplicableError("the series name no pods")
    if not ctx.metrics.covers_free_gpus:
        raise NotApplicableError("this source has no samples of free GPUs")
    unscraped = {node.name for node in unscraped_nodes(ctx)}
    for node in ctx.nodes:
        if not (node.total_gpus and node.allocated.known and _has_plain_cards(node, node.devices)):
            yield NotApplicable(node.name, "its GPUs are shared or sliced")
        elif node.name in unscraped:
            yield unscraped_node(ctx, node)
        else:
            yield from (_judge_device(ctx, node, device) for device in node.devices)


def _judge_device(ctx: RuleContext, node: Node, device: Device) -> Judgement:
    subject = f"GPU {device.label} on {node.name}"
    if device.holders:
        return Fine(subject)
    if not device.sampled_at:
        return NotApplicable(subject, "it is missing")
    duty, used = device.duty_percent or 0, device.memory_used_bytes or 0
    if duty < _IN_USE_PERCENT and used < _IN_USE_BYTES:
        has_values = device.duty_percent is not None or device.memory_used_bytes is not None
        return Fine(subject) if has_values else CannotTell(subject, "its samples are not valid", node.ignored)
    # A series outlives its pod by a scrape or two, and a new pod's name takes as long to appear.
    samples = ctx.snapshot.samples.by_card[device.card]
    if not device.free or any(sample.pod and not is_exporter_name(sample.pod[1]) for sample in samples):
        return NotApplicable(subject, "a pod may hold it")
    use = f"{duty:.0f}% duty" if duty >= _IN_USE_PERCENT else f"{used // MIB}MiB of memory"
    return Finding(
        id=UNCLAIMED.id,
        severity=Severity.WARNING,
        note="unclaimed GPU",
        message=f"{subject} is in use ({use}), though no pod was allocated it. Run nvidia-smi there to see by what.",
        evidence={
            "index": device.index,
            "dutyCyclePercent": device.duty_percent,
            "memoryUsedBytes": device.memory_used_bytes,
        },
        node=node.name,
        uuid=device.uuid,
    )


GPU_MISSING: Rule = Rule(id="gpu-missing", judge=_judge_missing_gpus, samples=SampleUse.OPTIONAL)
NOT_READY: Rule = Rule(id="node-not-ready", judge=_judge_readiness)
UNCLAIMED: Rule = Rule(id="gpu-unclaimed", judge=_judge_unclaimed_gpus, samples=SampleUse.REQUIRED)
