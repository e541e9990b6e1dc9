"""The JSON, YAML and CSV items that several commands share. The keys of all items are a public contract.

Keys are written in the order of the fields, so a new field goes at the end of its class. A field whose default is UNSET
is a key that only some documents have; an unknown value is None. An item's `__str__` is its short form in a CSV field.
"""

import time
from functools import lru_cache

from msgspec import UNSET, Struct, UnsetType

from kubectl_gputop.model.devices import Device, Holder, Process
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.pods import GpuCount


class Item(Struct, rename="camel", gc=False):
    """An item is one object of an output document. Its keys are the names of its fields in camel case."""


@lru_cache(maxsize=4096)
def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def rounded(value: float | None, digits: int = 2) -> float | None:
    """Round a value. A whole number becomes an int, so that it is written as `87` and not `87.0`."""
    if value is None:
        return None
    if value % 1 == 0:  # Most samples are whole already, and round() is slow.
        return int(value)
    value = round(value, digits)
    return int(value) if value == int(value) else value


def gpus_of(count: GpuCount) -> int | None:
    return count.gpus if count.known else None


def shares_of(count: GpuCount) -> float | None:
    return rounded(count.shares, 6) if count.known else None


class HolderItem(Item, kw_only=True):
    """A holder uses a device: a pod in Kubernetes, and a user or a batch job elsewhere."""

    namespace: str | None
    pod: str | None
    job: str | None
    user: str | None

    def __str__(self) -> str:
        return "/".join(filter(None, (self.namespace, self.pod) if self.pod else (self.user, self.job)))


def holder_item(holder: Holder) -> HolderItem:
    return HolderItem(namespace=holder.namespace, pod=holder.pod, job=holder.job, user=holder.user)


class ProcessItem(Item, kw_only=True):
    """This item is a process that nvidia-smi lists on a device."""

    pid: int | None
    user: str | None
    command: str | None
    memory_used_bytes: int | None
    rank: int | None
    world_size: int | None
    job_id: str | None

    def __str__(self) -> str:
        return str(self.pid)


def process_item(process: Process) -> ProcessItem:
    return ProcessItem(
        pid=process.pid,
        user=process.user,
        command=process.command,
        memory_used_bytes=process.memory_used_bytes,
        rank=process.rank,
        world_size=process.world_size,
        job_id=process.job_id,
    )


class DeviceItem(Item, kw_only=True):
    """This item is a GPU or a MIG slice, with its latest sample."""

    node: str | None
    index: int | None
    uuid: str | None
    pci_bus_id: str | None
    model: str | None
    mig_instance: int | None
    mig_profile: str | None
    shared: bool
    free: bool | None
    sampled_at: str | None
    error: str | None
    duty_cycle_percent: float | None
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    power_watts: float | None
    temperature_celsius: float | None
    fan_percent: float | None
    holders: list[HolderItem]
    condor_id: str | UnsetType = UNSET
    processes: list[ProcessItem] | UnsetType = UNSET


def device_item(device: Device) -> DeviceItem:
    return DeviceItem(
        node=device.node,
        index=device.index,
        uuid=device.uuid,
        pci_bus_id=device.pci_bus_id,
        model=device.model,
        mig_instance=device.mig_instance,
        mig_profile=device.mig_profile,
        shared=device.shared,
        free=device.free,
        sampled_at=timestamp(device.sampled_at),
        error=device.error,
        duty_cycle_percent=rounded(device.duty_percent),
        memory_used_bytes=device.memory_used_bytes,
        memory_total_bytes=device.memory_total_bytes,
        power_watts=rounded(device.power_watts, 3),
        temperature_celsius=rounded(device.temperature_celsius),
        fan_percent=rounded(device.fan_percent),
        holders=list(map(holder_item, device.holders)),
        condor_id=device.scheduler_id or UNSET,
        processes=UNSET if device.processes is None else [process_item(process) for process in device.processes],
    )


class JobRefItem(Item, kw_only=True):
    """This item names a job that a finding is about."""

    namespace: str
    name: str
    kind: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class FindingItem(Item, kw_only=True):
    """This item is a problem that a rule found."""

    id: str
    severity: str
    message: str
    since: str | None
    evidence: dict[str, object]
    jobs: list[JobRefItem]
    pod: str | None
    node: str | None
    uuid: str | None
    exempted_by: str | None

    def __str__(self) -> str:
        return self.id


def finding_item(finding: Finding) -> FindingItem:
    return FindingItem(
        id=finding.id,
        severity=finding.severity.value,
        message=finding.message,
        since=timestamp(finding.since),
        evidence=finding.evidence,
        jobs=[JobRefItem(namespace=job.namespace, name=job.name, kind=job.kind) for job in finding.jobs],
        pod=finding.pod,
        node=finding.node,
        uuid=finding.uuid,
        exempted_by=finding.exempted_by,
    )
