"""Narrows a snapshot to what a command line selected."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.analysis.hardware import attach_devices
from kubectl_gputop.analysis.missing_samples import coverage_warnings
from kubectl_gputop.analysis.selection import Selection, sampled_instances, select_jobs, select_nodes
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode


class ClusterView(Struct, frozen=True, kw_only=True):
    """The selected jobs and nodes of a snapshot, with the header that describes their data."""

    snapshot: Snapshot
    selection: Selection
    header: Header
    jobs: tuple[Job, ...]
    nodes: tuple[Node, ...]
    """With their devices. Empty unless the selection asks for nodes."""
    devices: tuple[Device, ...]
    """Those of the nodes, and then those that name no node of this cluster."""


def select(snapshot: Snapshot, selection: Selection) -> ClusterView:
    all_nodes = snapshot.state.nodes
    with_archive = selection.all_jobs or selection.job_name
    jobs = select_jobs(snapshot.jobs if with_archive else snapshot.current_jobs, all_nodes, selection)
    nodes: list[Node] = []
    devices: list[Device] = []
    if selection.with_nodes:
        nodes, unmatched = attach_devices(snapshot, select_nodes(all_nodes, selection), jobs)
        nodes = [node for node in nodes if node.has_gpus or node.devices or node.name in selection.node_names]
        devices = [device for node in nodes for device in node.devices] + ([] if selection.narrows_nodes else unmatched)
    shown = devices or (device for job in jobs for device in job.devices())
    oldest = min((device.sampled_at for device in shown if device.sampled_at), default=None)
    coverage = coverage_warnings(snapshot, sampled_instances(jobs, all_nodes, selection), not selection.namespace)
    header = snapshot.header(selection.namespace, (*snapshot.warnings, *coverage, *_uncounted_gpus(jobs)))
    return ClusterView(
        snapshot=snapshot,
        selection=selection,
        header=header if oldest is None else replace(header, sample_age_seconds=max(0, snapshot.now - oldest)),
        jobs=tuple(sorted(jobs, key=_largest_first)),
        nodes=tuple(nodes),
        devices=tuple(devices),
    )


def _largest_first(job: Job) -> tuple[float, float, str, str, str, str]:
    return -job.requested.gpus, -job.requested.shares, job.namespace, job.name, job.kind.kind, job.uid or ""


def _uncounted_gpus(jobs: Iterable[Job]) -> Iterator[ReportWarning]:
    if names := [job.name for job in jobs if not (job.requested.known and job.allocated.known)]:
        cause = "a DRA claim or training runtime does not say how many there are."
        yield ReportWarning(WarningCode.GPUS_UNKNOWN, f"the totals leave out GPUs of {join_truncated(names)}: {cause}")
