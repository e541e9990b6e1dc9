"""`node`: GPUs by node and by model, with what is wrong with each node."""

from typing import Self

from msgspec.structs import replace

from kubectl_gputop.analysis.faults import with_findings
from kubectl_gputop.analysis.hardware import model_totals
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.view import select
from kubectl_gputop.commands.job import JobList, JobTotals, free_gpus_in
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.history import History
from kubectl_gputop.model.nodes import ModelTotal, Node
from kubectl_gputop.rules.catalog import HARDWARE_RULES
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.evaluation import Evaluator, evaluate_rules, needs_of, report_findings


class NodeList(JobList, frozen=True, kw_only=True):
    """The result of `node`. Its jobs are those on the nodes, which the live screen can open."""

    nodes: tuple[Node, ...] = ()
    models: tuple[ModelTotal, ...] = ()
    devices: tuple[Device, ...] = ()

    def node(self, name: object) -> Node | None:
        return next((node for node in self.nodes if node.name == name), None)

    def with_node(self, changed: Node) -> Self:
        return replace(self, nodes=tuple(changed if node.name == changed.name else node for node in self.nodes))


def hardware_request(selection: Selection) -> SnapshotRequest:
    return SnapshotRequest(selection=selection, needs=needs_of(HARDWARE_RULES))


def list_nodes(
    snapshot: Snapshot, history: History, selection: Selection, evaluate: Evaluator = evaluate_rules
) -> NodeList:
    view = select(snapshot, selection)
    ctx = RuleContext(view, history)
    report = report_findings(ctx, evaluate(ctx, HARDWARE_RULES))
    nodes = with_findings(view.nodes, report.findings)
    devices = [device for node in nodes for device in node.devices]
    unmatched = view.devices[len(devices) :]
    return NodeList(
        header=report.header,
        nodes=tuple(nodes),
        models=model_totals(nodes),
        devices=(*devices, *unmatched),
        jobs=report.jobs,
        totals=JobTotals.of(report.jobs),
        findings=report.findings,
        free_gpus=free_gpus_in(view, nodes),
    )
