"""`node`: GPUs by node and by model."""

from kubectl_gputop.analysis.hardware import model_totals
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.analysis.view import select
from kubectl_gputop.commands.job import JobList, JobTotals
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.nodes import ModelTotal, Node


class NodeList(JobList, frozen=True, kw_only=True):
    """The result of `node`. Its jobs are those on the nodes, which the live screen can open."""

    nodes: tuple[Node, ...] = ()
    models: tuple[ModelTotal, ...] = ()
    devices: tuple[Device, ...] = ()


def list_nodes(snapshot: Snapshot, selection: Selection) -> NodeList:
    view = select(snapshot, selection)
    return NodeList(
        header=view.header,
        nodes=view.nodes,
        models=model_totals(view.nodes),
        devices=view.devices,
        jobs=view.jobs,
        totals=JobTotals.of(view.jobs),
    )
