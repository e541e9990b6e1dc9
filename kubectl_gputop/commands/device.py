"""`device`: every GPU and MIG slice, with its holders."""

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.commands.job import JobList
from kubectl_gputop.commands.node import list_nodes
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.history import History
from kubectl_gputop.rules.evaluation import Evaluator, evaluate_rules


class DeviceList(JobList, frozen=True, kw_only=True):
    """The result of `device` and of `host`. Its jobs are the holders, which the live screen can open."""

    devices: tuple[Device, ...] = ()


def list_devices(
    snapshot: Snapshot, history: History, selection: Selection, evaluate: Evaluator = evaluate_rules
) -> DeviceList:
    nodes = list_nodes(snapshot, history, selection, evaluate)
    return DeviceList(header=nodes.header, devices=nodes.devices, jobs=nodes.jobs, totals=nodes.totals)
