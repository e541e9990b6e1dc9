"""Findings on nodes, and on samples that should be there."""

from collections.abc import Iterator, Sequence

from kubectl_gputop.analysis.samples import is_exporter_name
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Instance, Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.samples import FRESH_SECONDS
from kubectl_gputop.model.units import MIB, duration, join_truncated, pluralize
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.rule import Rule, SampleUse
from kubectl_gputop.rules.subjects import job_finding, job_refs

_MOST_CARDS_IN_A_NODE = 16
_IN_USE_PERCENT = 10
# An unused card has up to several hundred MiB in the driver's hands.
_IN_USE_BYTES = 1024 * MIB


def _nodes(ctx: RuleContext) -> Sequence[Node]:
    if ctx.whole_cluster:
        return [node for node in ctx.nodes if node.has_gpus]
    if ctx.jobs_by_node and not ctx.snapshot.nodes:
        raise NotApplicableError("the nodes could not be read")
    return [node for name, node in ctx.snapshot.nodes.items() if name in ctx.jobs_by_node]


def _node_finding(
    ctx: RuleContext,
    rule_id: str,
    severity: Severity,
    node: Node,
    note: str,
    message: str,
    since: float | None = None,
    **evidence: object,
) -> Finding:
    jobs = ctx.jobs_by_node.get(node.name, ())
    running = f" It runs {join_truncated(f'{job.namespace}/{job.name}' for job in jobs)}." if jobs else ""
    return Finding(
        id=rule_id,
        severity=severity,
        note=note,
        message=f"node {node.name} {message}.{running}",
        since=since,
        evidence=evidence,
        jobs=job_refs(jobs),
        node=node.name,
    )


def not_ready(ctx: RuleContext) -> Iterator[Finding]:
    for node in _nodes(ctx):
        if node.status != "Ready":
            since = node.status_since
            length = f" for {duration(ctx.now - since)}" if since else ""
            message = f"has not been Ready{length} (its status is {node.status})"
            note = f"{node.name} not ready"
            yield _node_finding(ctx, NOT_READY.id, Severity.ERROR, node, note, message, since, status=node.status)


def _has_plain_cards(node: Node, devices: Sequence[Device]) -> bool:
    """Whether one unit of the node's GPU resource is one card."""
    unusual = any(device.shared or device.mig_instance is not None for device in devices)
    return not (node.modes or node.slots or unusual or node.total_gpus > _MOST_CARDS_IN_A_NODE)


def _short_instances(ctx: RuleContext) -> Iterator[tuple[Job, Instance]]:
    """The instances of which some GPUs report, but not all."""
    for job in ctx.jobs:
        if job.usage.reporting < job.usage.expected:
            for one in job.instances:
                short = 0 < one.usage.reporting < one.allocated.gpus and not one.allocated.claims
                if short and ctx.has_run_for(one, FRESH_SECONDS) and not ctx.snapshot.is_sharing(one):
                    yield job, one


def missing(ctx: RuleContext) -> Iterator[Finding]:
    yield from _too_few(ctx)
    short = {one.pod.node: one for _, one in _short_instances(ctx)}
    for node in _nodes(ctx):
        devices, expected, subject = node.devices, node.total_gpus, "its"
        if not (ctx.whole_cluster and ctx.metrics.covers_free_gpus):
            instance = short.get(node.name)
            devices, expected = (instance.devices, instance.allocated.gpus) if instance else ((), 0)
            subject = f"pod {instance.pod.name}'s" if instance else ""
        reporting = [device for device in devices if device.sampled_at]
        if node.unhealthy_gpus:
            message = f"has {pluralize(node.total_gpus, 'GPU')}, of which only {node.allocatable_gpus} can be allocated"
        elif 0 < len(reporting) < expected and _has_plain_cards(node, reporting):
            numbers = ", ".join(device.label for device in reporting)
            message = f"has samples for only {len(reporting)} of {subject} {expected} GPUs (those are {numbers})"
        else:
            continue
        yield _node_finding(
            ctx,
            GPU_MISSING.id,
            Severity.ERROR,
            node,
            f"GPU missing on {node.name}",
            message,
            capacity=node.total_gpus,
            allocatable=node.allocatable_gpus,
            reporting=len(reporting) or None,
        )


def _too_few(ctx: RuleContext) -> Iterator[Finding]:
    if not (least := ctx.options.min_gpus):
        return
    nodes = [node for node in ctx.snapshot.nodes.values() if ctx.view.selection.node_selector.matches(node.labels)]
    if (have := sum(node.allocatable_gpus for node in nodes if node.status == "Ready")) < least:
        message = (
            f"the cluster has {pluralize(have, 'allocatable GPU')} on Ready nodes, and --min-gpus asks for {least}."
        )
        yield Finding(
            id=GPU_MISSING.id,
            severity=Severity.ERROR,
            note="too few GPUs",
            message=message,
            since=None,
            evidence={"gpus": have, "minGpus": least},
        )


def unclaimed(ctx: RuleContext) -> Iterator[Finding]:
    if not ctx.whole_cluster:
        raise NotApplicableError("it needs the whole cluster, with -A")
    holders = [one for job in ctx.jobs for one in job.instances if one.allocated]
    if holders and not any(one.devices for one in holders):
        raise NotApplicableError("the series name no pods")
    for node in ctx.nodes:
        if not (node.total_gpus and node.allocated.known and _has_plain_cards(node, node.devices)):
            continue
        for device in node.devices:
            duty, used = device.duty_percent or 0, device.memory_used_bytes or 0
            if not device.free or (duty < _IN_USE_PERCENT and used < _IN_USE_BYTES):
                continue
            # A series outlives its pod by a scrape or two.
            if any(one.pod and not is_exporter_name(one.pod[1]) for one in ctx.snapshot.samples.by_card[device.card]):
                continue
            use = f"{duty:.0f}% duty" if duty >= _IN_USE_PERCENT else f"{used // MIB}MiB of memory"
            yield Finding(
                id=UNCLAIMED.id,
                severity=Severity.WARNING,
                note="unclaimed GPU",
                message=f"GPU {device.label} on {node.name} is in use ({use}), though no pod was allocated it.",
                since=None,
                evidence={
                    "index": device.index,
                    "dutyCyclePercent": device.duty_percent,
                    "memoryUsedBytes": device.memory_used_bytes,
                },
                node=node.name,
                uuid=device.uuid,
            )


def metrics_missing(ctx: RuleContext) -> Iterator[Finding]:
    nodes = [node for node in ctx.nodes if node.has_gpus and ctx.metrics.covers_free_gpus]
    dark = {node.name: node for node in nodes if not node.usage.reporting and not _has_other_samples(node)}
    silent = [
        (job, quiet)
        for job in ctx.jobs
        if job.usage.reporting < job.usage.expected
        and (quiet := [one for one in job.instances if ctx.snapshot.lacks_samples(one)])
    ]
    if not ctx.snapshot.samples.by_card and (ctx.metrics.warnings or ctx.metrics.source == "none"):
        if silent or dark:  # The cause is one, and the warning names it.
            yield Finding(
                id=METRICS_MISSING.id,
                severity=Severity.UNKNOWN,
                note="no samples",
                message="no GPU has a fresh sample.",
            )
        return
    for node in dark.values():
        yield _node_finding(ctx, METRICS_MISSING.id, Severity.UNKNOWN, node, "no samples", "has no fresh GPU sample")
    for job, instances in silent:
        if instances := [one for one in instances if one.pod.node not in dark]:
            names = join_truncated(f"{one.pod.name} on {one.pod.node}" for one in instances)
            message = f"has no fresh sample for {names}."
            yield job_finding(
                METRICS_MISSING.id, job, "no samples", message, None, instances[0], Severity.UNKNOWN, instances
            )
    for job, one in _short_instances(ctx):
        if ctx.whole_cluster or one.pod.node not in ctx.snapshot.nodes:
            host = next((node for node in ctx.nodes if node.name == one.pod.node), None)
            if host is None or host.usage.reporting >= host.total_gpus:  # Otherwise gpu-missing says it.
                message = f"has samples for only {one.usage.reporting} of the GPUs of {one.pod.name} on {one.pod.node}."
                yield job_finding(METRICS_MISSING.id, job, "samples missing", message, None, one, Severity.UNKNOWN)


def _has_other_samples(node: Node) -> bool:
    """An unused MIG or DRA device may have samples without a duty cycle."""
    return bool(node.modes) and any(device.sampled_at for device in node.devices)


GPU_MISSING = Rule(id="gpu-missing", judge=missing, samples=SampleUse.OPTIONAL)
NOT_READY = Rule(id="node-not-ready", judge=not_ready)
UNCLAIMED = Rule(id="gpu-unclaimed", judge=unclaimed, samples=SampleUse.REQUIRED)
METRICS_MISSING = Rule(id="metrics-missing", judge=metrics_missing, samples=SampleUse.OPTIONAL)
