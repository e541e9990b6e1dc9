"""Puts findings on the nodes and devices that they are about, so that a broken card is not shown as free."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.node_health import Health
from kubectl_gputop.model.nodes import Node

NOT_ADVERTISED = "not advertised"


def with_findings(nodes: Iterable[Node], findings: Iterable[Finding]) -> list[Node]:
    by_node: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_node[finding.node].append(finding)
    return [_node_with_findings(node, by_node[node.name]) if node.name in by_node else node for node in nodes]


def _node_with_findings(node: Node, findings: Sequence[Finding]) -> Node:
    has_silent_cards = any(finding.breaks_card and not finding.card for finding in findings)
    node_fault = out_of_use(node)
    devices, broken_cards = [], set()
    for device, faults in _faults_by_device(node, findings):
        is_broken = any(finding.breaks_card for finding in faults) or (has_silent_cards and not device.sampled_at)
        if is_broken:
            broken_cards.add(device.card)
        error = ", ".join(finding.short_note for finding in faults) or device.error or node_fault
        devices.append(replace(device, error=error, free=False if is_broken or node_fault else device.free))
    node = replace(node, findings=tuple(findings), broken_cards=frozenset(broken_cards))
    return replace(node, devices=tuple(_without_withdrawn(node, devices)))


def _faults_by_device(node: Node, findings: Sequence[Finding]) -> Iterator[tuple[Device, list[Finding]]]:
    by_card: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        if finding.card and (finding.breaks_card or finding.severity is not Severity.INFO):
            by_card[finding.card].append(finding)
    # A dead card may have no series left, and then one of the placeholders stands for it.
    cards = {device.card for device in node.devices}
    lost = [faults for card, faults in by_card.items() if card not in cards]
    for device in node.devices:
        if lost and not (device.card in by_card or device.sampled_at or device.uuid):
            yield replace(device, uuid=lost[-1][0].uuid), lost.pop()
        else:
            yield device, by_card.get(device.card, [])


def _without_withdrawn(node: Node, devices: list[Device]) -> list[Device]:
    """Mark the cards that the scheduler cannot hand out as not free. If only some are, we cannot tell which."""
    if not node.advertises_gpus and any(finding.id == "gpu-missing" for finding in node.findings):
        return [replace(device, free=False, error=device.error or NOT_ADVERTISED) for device in devices]
    whole_cards = [device for device in devices if device.free and device.mig_instance is None]
    if node.total_gpus and node.free_gpus is not None and len(whole_cards) > node.free_gpus:
        free = None if node.allocatable_gpus else False
        return [replace(device, free=free) if device in whole_cards else device for device in devices]
    return devices


def out_of_use(node: Node | None) -> str | None:
    """Return the note of each device of a node that has a fault or is being maintained."""
    if node and node.reports(Health.FAULT):
        return "node unhealthy"
    return "node under maintenance" if node and node.reports(Health.MAINTENANCE) else None
