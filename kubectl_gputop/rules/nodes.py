"""Rules on nodes: those that are not Ready, lack some of their GPUs, or have one in use that no pod was given."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from kubectl_gputop.analysis.faults import with_findings
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.exporter_pods import is_exporter_name
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Instance
from kubectl_gputop.model.node_health import Health
from kubectl_gputop.model.nodes import Mode, Node
from kubectl_gputop.model.units import MIB, duration, pluralize
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.coverage import is_partly_sampled, unscraped_node, unscraped_nodes
from kubectl_gputop.rules.memory import MEMORY_ERROR
from kubectl_gputop.rules.node_health import UNHEALTHY
from kubectl_gputop.rules.rule import CannotTell, Fine, Judgement, NotApplicable, Rule, SampleUse
from kubectl_gputop.rules.subjects import node_finding, nodes_in_view
from kubectl_gputop.rules.xid import XID

BROKEN_CARD_RULES = (XID, MEMORY_ERROR, UNHEALTHY)
_REBOOT = "Drain and reboot the node"
_CHECK_PLUGIN = "Check the driver and the device plugin on the node"
_IN_USE_PERCENT = 10
# An unused card has up to several hundred MiB in the driver's hands.
_IN_USE_BYTES = 1024 * MIB


def _has_plain_cards(node: Node, devices: Sequence[Device]) -> bool:
    """Tell whether one unit of the node's GPU resource is one card. Series may show sharing that the node does not."""
    return node.offers_plain_cards and not any(device.shared or device.mig_instance is not None for device in devices)


def _judge_readiness(ctx: RuleContext) -> Iterator[Judgement]:
    for node in nodes_in_view(ctx):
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
    unscraped = unscraped_nodes(ctx) if ctx.metrics.source != "none" else {}
    findings = []
    for node in nodes_in_view(ctx):
        if finding := _missing_gpu(ctx, node, partly_sampled.get(node.name)):
            findings.append(finding)
        elif node.advertises_gpus:
            yield unscraped_node(ctx, node) if node.name in unscraped else Fine(node.name)
        else:
            yield NotApplicable(node.name, "it may offer its GPUs in a way that we cannot count")
    yield from findings
    if ctx.options.min_schedulable_gpus:
        yield _judge_min_schedulable_gpus(ctx, ctx.options.min_schedulable_gpus, findings)


def _judge_min_gpus(ctx: RuleContext, minimum: int) -> Judgement:
    nodes = [node for node in ctx.snapshot.nodes.values() if ctx.view.selection.node_selector.matches(node.labels)]
    gpus = sum(node.allocatable_gpus for node in nodes if node.status == "Ready")
    message = f"the cluster has {pluralize(gpus, 'allocatable GPU')} on Ready nodes, and --min-gpus asks for {minimum}."
    return Fine("the cluster") if gpus >= minimum else _too_few("GPUs", message, gpus=gpus, minGpus=minimum)


def _judge_min_schedulable_gpus(ctx: RuleContext, minimum: int, node_findings: list[Finding]) -> Judgement:
    nodes = with_findings(ctx.nodes, [*_card_findings(ctx), *node_findings])
    if (gpus := sum(node.working_gpus for node in nodes if node.usable and not node.leaving)) >= minimum:
        return Fine("the cluster")
    working = f"{pluralize(gpus, 'working GPU')} on Ready, uncordoned nodes"
    message = f"the cluster has {working}, and --min-schedulable-gpus asks for {minimum}."
    return _too_few("schedulable GPUs", message, gpus=gpus, minSchedulableGpus=minimum)


def _too_few(noun: str, message: str, **evidence: object) -> Finding:
    note = f"too few {noun}"
    return Finding(id=GPU_MISSING.id, severity=Severity.ERROR, note=note, message=message, evidence=evidence)


def _card_findings(ctx: RuleContext) -> Iterator[Finding]:
    """Yield the findings that break a card, even if `--only` or `--skip` leaves out their rules."""
    for rule in BROKEN_CARD_RULES:
        with suppress(NotApplicableError):
            yield from (judgement for judgement in rule.judge(ctx) if isinstance(judgement, Finding))


def _silent_cards(ctx: RuleContext, node: Node, partly_sampled: Instance | None) -> tuple[list[Device], str | None]:
    """Return the devices that have samples and, if there should be more, of which GPUs they are a part."""
    devices: Sequence[Device] = ()
    expected, whose = 0, ""
    if ctx.whole_cluster and ctx.metrics.covers_free_gpus:
        devices, expected, whose = node.devices, node.total_gpus, "its"
    elif partly_sampled:
        devices, expected = partly_sampled.devices, partly_sampled.allocated.gpus
        whose = f"pod {partly_sampled.pod.name}'s"
    reporting = [device for device in devices if device.sampled_at]
    if node.is_shared and ctx.whole_cluster and _shows_whole_cards(ctx, node, reporting):
        expected = node.physical_gpus or 0
    elif not _has_plain_cards(node, reporting):
        expected = 0
    return reporting, f"{whose} {expected} GPUs" if 0 < len(reporting) < expected else None


def _missing_gpu(ctx: RuleContext, node: Node, partly_sampled: Instance | None) -> Finding | None:
    reporting, all_cards = _silent_cards(ctx, node, partly_sampled)
    note = "GPU missing"
    if node.unhealthy_gpus:
        problem = f"has {pluralize(node.total_gpus, 'GPU')}, of which only {node.allocatable_gpus} can be allocated"
        problem += f". {_REBOOT if node.allocatable_gpus else _CHECK_PLUGIN}"
    elif all_cards:
        labels = ", ".join(device.label for device in reporting)
        problem = f"has samples for only {len(reporting)} of {all_cards} (those are {labels}). {_REBOOT}"
    elif disagreement := _disagreement(node):
        problem = f"{disagreement}. {_CHECK_PLUGIN}"
        note = note if node.advertises_gpus else "GPUs not advertised"
    else:
        return None
    if node.reports(Health.MAINTENANCE):
        problem = problem.partition(". ")[0]
    finding = node_finding(
        ctx,
        GPU_MISSING.id,
        Severity.ERROR,
        node,
        f"{note} on {node.name}",
        problem,
        capacity=node.total_gpus,
        allocatable=node.allocatable_gpus,
        reporting=len(reporting) or None,
        labelled=node.labelled_gpus,
    )
    return replace(finding, breaks_card=bool(all_cards))


def _shows_whole_cards(ctx: RuleContext, node: Node, devices: Sequence[Device]) -> bool:
    """Tell whether the node's exporter reads cards. One that reads containers is silent about an unused card."""
    by_card = ctx.snapshot.samples.by_card
    return Mode.MIG not in node.modes and all(
        device.mig_instance is None and any(not sample.device.per_pod for sample in by_card[device.card])
        for device in devices
    )


def _disagreement(node: Node) -> str | None:
    """Say how the node's labels, series or pods contradict its resources, if they do."""
    # Resources that we cannot count, DRA and virtual machines may each account for the other cards.
    if node.may_have_dra_devices or node.device_plugin_off or node.modes & {Mode.DRA, Mode.VM}:
        return None
    if not node.advertises_gpus:
        return None if node.uncounted_resources else _unadvertised(node)
    may_be_split = node.uncounted_resources or any(device.mig_instance is not None for device in node.devices)
    if (cards := node.advertised_cards) is None or (may_be_split and not node.cards):
        return None
    labelled = node.labelled_gpus or cards
    # A multiple of the label's count is what a plugin that shares cards without saying so would advertise.
    if cards < labelled or cards % labelled:
        return f"advertises {pluralize(cards, 'GPU')}, though it has the label {node.gpu_label}"
    if cards < node.sampled_cards:
        return f"advertises {pluralize(cards, 'GPU')}, though there are samples of {node.sampled_cards}"
    return None


def _unadvertised(node: Node) -> str | None:
    evidence = [
        f"it has the label {node.gpu_label}" if node.gpu_label else "",
        f"there are samples of {pluralize(node.sampled_cards, 'GPU')}" if node.sampled_cards else "",
        f"its pods hold {pluralize(node.allocated.gpus, 'GPU')}" if node.allocated.gpus else "",
    ]
    # A pod alone proves little: it may have been bound to the node without the scheduler.
    return f"advertises no GPUs, though {' and '.join(filter(None, evidence))}" if any(evidence[:2]) else None


def _judge_unclaimed_gpus(ctx: RuleContext) -> Iterator[Judgement]:
    if not ctx.whole_cluster:
        raise NotApplicableError(f"it needs the whole cluster, {_how_to_widen(ctx.view.selection)}")
    holders = [instance for job in ctx.jobs for instance in job.instances if instance.allocated]
    if holders and not any(instance.devices for instance in holders):
        raise NotApplicableError("the series name no pods")
    if not ctx.metrics.covers_free_gpus:
        raise NotApplicableError("this source has no samples of free GPUs")
    unscraped = unscraped_nodes(ctx)
    for node in ctx.nodes:
        offers_gpus_otherwise = node.uncounted_resources or node.total_shares != 0 or node.device_plugin_off
        if offers_gpus_otherwise or not (node.allocated.known and _has_plain_cards(node, node.devices)):
            yield NotApplicable(node.name, "its GPUs are shared or sliced")
        elif node.name in unscraped:
            yield unscraped_node(ctx, node)
        else:
            yield from (_judge_device(ctx, node, device) for device in node.devices)


def _how_to_widen(selection: Selection) -> str:
    changes = {
        "with -A": selection.namespace,
        "without a job's name": selection.job_name,
        "without the selector of -l": selection.job_selector.terms,
    }
    return " and ".join(change for change, applies in changes.items() if applies) or "with -A"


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
        card=device.card,
    )


GPU_MISSING: Rule = Rule(id="gpu-missing", judge=_judge_missing_gpus, samples=SampleUse.OPTIONAL)
NOT_READY: Rule = Rule(id="node-not-ready", judge=_judge_readiness)
UNCLAIMED: Rule = Rule(id="gpu-unclaimed", judge=_judge_unclaimed_gpus, samples=SampleUse.REQUIRED)
