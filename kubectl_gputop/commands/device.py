"""`device`: every GPU and MIG slice, with its holders."""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from kubectl_gputop.analysis.faults import out_of_use
from kubectl_gputop.analysis.hardware import NO_SAMPLE
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.commands.job import JobList
from kubectl_gputop.commands.node import list_nodes
from kubectl_gputop.model.devices import Device, Holder
from kubectl_gputop.model.findings import Severity
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import natural_order
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.evaluation import Evaluator, evaluate_rules


class DeviceList(JobList, frozen=True, kw_only=True):
    """The result of `device`. Its jobs are the holders, which the live screen can open."""

    devices: tuple[Device, ...] = ()


def list_devices(
    snapshot: Snapshot, history: History, selection: Selection, evaluate: Evaluator = evaluate_rules
) -> DeviceList:
    nodes = list_nodes(snapshot, history, selection, evaluate)
    devices = (
        nodes.devices
        if selection.with_nodes
        else tuple(_held_devices(nodes.jobs, selection.node_names, snapshot.nodes))
    )
    return DeviceList(
        header=nodes.header,
        devices=devices,
        jobs=nodes.jobs,
        totals=nodes.totals,
        findings=nodes.findings,
        free_gpus=nodes.free_gpus,
    )


def as_fallback(node_names: Collection[str], refused: str, result: DeviceList) -> DeviceList:
    """Offer one namespace's devices to a user who may not list the cluster's `refused` resource.

    The nodes are picked here, since a selection that names one would need the list of nodes.
    """
    message = f"you may not list all {refused}, so these are only the devices of namespace {result.header.namespace}."
    devices = tuple(device for device in result.devices if not node_names or device.node in node_names)
    return replace(result, devices=devices).with_warnings(ReportWarning(WarningCode.FORBIDDEN, message))


def _held_devices(jobs: Iterable[Job], node_names: Collection[str], nodes: Mapping[str, Node]) -> list[Device]:
    """Return one namespace's devices from its jobs, which takes no right to list nodes."""
    devices: dict[object, Device] = {}
    for job in jobs:
        errors = {finding.card: finding.short_note for finding in job.findings if finding.severity is Severity.ERROR}
        for instance in job.instances:
            pod = instance.pod
            if not instance.allocated or (node_names and pod.node not in node_names):
                continue
            unsampled = Device(
                node=pod.node, error=NO_SAMPLE, holders=(Holder(pod.namespace, pod.name, job.name),), free=False
            )
            missing = range(instance.usage.expected - len(instance.devices))
            for device in (*instance.devices, *(replace(unsampled, card=f"{pod.name}/?{n}") for n in missing)):
                others = devices[device.key].holders if device.key in devices else ()
                error = device.error or errors.get(device.card) or out_of_use(nodes.get(pod.node or ""))
                devices[device.key] = replace(device, holders=(*others, *device.holders), error=error)
    return sorted(devices.values(), key=lambda device: (natural_order(device.node or ""), device.position))
