"""The screen shows frames, so that its pages need not know the result type of the command that opened it."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.commands.device import DeviceList
from kubectl_gputop.commands.idle import IdleList
from kubectl_gputop.commands.job import JobList
from kubectl_gputop.commands.live_findings import FindingList
from kubectl_gputop.commands.node import NodeList
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.jobs import Job, RemovedJob, Usage
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.results import Header


class Frame(Struct, frozen=True, kw_only=True):
    """A frame is all that the screen knows at one moment."""

    header: Header
    jobs: Sequence[Job]
    departed: Sequence[RemovedJob]
    nodes: Sequence[Node] = ()
    devices: Sequence[Device] = ()
    findings: Sequence[Finding] = ()
    unknown_reasons: Sequence[str] = ()
    hung_jobs: Sequence[Job] = ()
    unknown_jobs: Sequence[Job] = ()
    """The list of idle jobs leaves these out, and the hung ones too."""
    requested: GpuCount
    allocated: GpuCount
    usage: Usage
    in_cluster: bool = True
    """Outside Kubernetes nothing is requested or allocated, so the totals count devices."""


def job_frame(result: JobList) -> Frame:
    return Frame(
        header=result.header,
        jobs=result.jobs,
        departed=result.departed,
        requested=result.totals.requested,
        allocated=result.totals.allocated,
        usage=result.totals.usage,
    )


def node_frame(result: NodeList) -> Frame:
    return replace(job_frame(result), nodes=result.nodes, devices=result.devices)


def device_frame(result: DeviceList) -> Frame:
    return replace(job_frame(result), devices=result.devices)


def idle_frame(result: IdleList) -> Frame:
    return replace(job_frame(result), hung_jobs=result.hung_jobs, unknown_jobs=result.unknown_jobs)


def finding_frame(result: FindingList) -> Frame:
    return replace(job_frame(result), findings=result.findings, unknown_reasons=result.unknown_reasons)


def host_frame(result: DeviceList) -> Frame:
    return replace(device_frame(result), in_cluster=False)
