"""`device`: every GPU and MIG slice, with its holders."""

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.analysis.view import select
from kubectl_gputop.commands.job import JobList, JobTotals
from kubectl_gputop.model.devices import Device


class DeviceList(JobList, frozen=True, kw_only=True):
    """The result of `device` and of `host`. Its jobs are the holders, which the live screen can open."""

    devices: tuple[Device, ...] = ()


def list_devices(snapshot: Snapshot, selection: Selection) -> DeviceList:
    view = select(snapshot, selection)
    return DeviceList(header=view.header, devices=view.devices, jobs=view.jobs, totals=JobTotals.of(view.jobs))
