"""The physical cards in view, for the rules on hardware."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kubectl_gputop.model.devices import Device, Metric
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.history import TimeSeries
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.rule import CannotTell
from kubectl_gputop.rules.subjects import job_refs


class Card(NamedTuple):
    """A physical GPU, with the pods in view that hold it or a slice of it."""

    device: Device
    node: str | None
    holders: list[tuple[Job, Pod]]

    @property
    def name(self) -> str:
        return f"GPU {self.device.uuid if self.device.index is None else self.device.index} on {self.node}"

    def finding(
        self, rule_id: str, severity: Severity, note: str, message: str, since: float | None = None, **evidence: object
    ) -> Finding:
        """Return a finding on the card. The message continues a sentence that begins with the card's name."""
        holders = join_truncated(f"{job.path} (pod {pod.name})" for job, pod in self.holders)
        return Finding(
            id=rule_id,
            severity=severity,
            note=f"{note} on {self.node}",
            pod_note=note if self.device.index is None else f"GPU {self.device.index}: {note}",
            message=f"{self.name} {message}" + (f" It is held by {holders}." if holders else ""),
            since=since,
            evidence={"index": self.device.index, **evidence},
            jobs=job_refs({job.key: job for job, _ in self.holders}.values()),
            pod=self.holders[0][1].name if self.holders else None,
            node=self.node,
            uuid=self.device.uuid,
            card=self.device.card,
            breaks_card=severity is Severity.ERROR,
        )

    def cannot_tell(self, ctx: RuleContext, reason: str) -> CannotTell:
        node = ctx.snapshot.nodes.get(self.node or "")
        return CannotTell(self.name, reason, node.ignored if node else frozenset())


def cards_in_view(ctx: RuleContext) -> dict[str, Card]:
    """Return the cards with a fresh sample that the selected jobs hold, or that are in the selected nodes."""
    cards: dict[str, Card] = {}
    for job in ctx.jobs:
        for instance in job.instances:
            for key, device in {device.card: device for device in instance.devices}.items():
                cards.setdefault(key, Card(device, device.node, [])).holders.append((job, instance.pod))
    for node in ctx.nodes:
        for device in node.devices:
            if device.sampled_at and device.card not in cards:
                cards[device.card] = Card(device, node.name, [])
    return cards


def flagged_cards(ctx: RuleContext, metric: Metric) -> dict[str, float]:
    return {card: value for card, value in ctx.metrics.card_values.get(metric, {}).items() if value >= 1}


def with_lost_cards(ctx: RuleContext, history: Mapping[str, Sequence[TimeSeries]]) -> dict[str, Card]:
    """Return the cards in view, and those that only this history shows. A dead card may have no other series left."""
    cards = ctx.shared(cards_in_view)
    if not (lost := [key for key in history if key not in cards]):
        return cards
    node_names, shown_nodes = ctx.snapshot.node_names, {node.name for node in ctx.nodes}
    short_of_gpus: dict[object, tuple[Job, Pod]] = {
        instance.pod.key: (job, instance.pod)
        for job in ctx.jobs
        for instance in job.instances
        if instance.allocated and instance.usage.reporting < instance.usage.expected
    }
    found: dict[str, Card] = {}
    for key in lost:
        for series in history[key]:
            holder = short_of_gpus.get(series.pod)
            if holder and node_names.of_pod(holder[1], [series], several_clusters=False):
                found[key] = Card(series.device, holder[1].node, [holder])
            elif (node := node_names.resolve(series.device.node)) in shown_nodes:
                found.setdefault(key, Card(series.device, node, []))
    return cards | found
