"""The JSON, YAML and CSV items that several commands share. The keys of all items are a public contract.

Keys are written in the order of the fields, so a new field goes at the end of its class. A field whose default is UNSET
is a key that only some documents have; an unknown value is None. An item's `__str__` is its short form in a CSV field.
"""

import time
from functools import cache, lru_cache
from typing import Any, Self

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import fields

from kubectl_gputop.model.containers import HostUse
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.jobs import Instance, Job, Period, RemovedJob
from kubectl_gputop.model.pods import GpuCount


class Item(Struct, rename="camel", gc=False):
    """An item is one object of an output document. Its keys are the names of its fields in camel case."""

    @classmethod
    def of(cls, source: object, **values: object) -> Self:
        """Make an item of these values. Each other field that has no default is the source's attribute of its name."""
        copied = {name: getattr(source, name) for name in _required_fields(cls) if name not in values}
        if (context := getattr(source, "context", None)) and "context" in cls.__struct_fields__:
            copied["context"] = context
        return cls(**copied, **values)


@cache
def _required_fields(item_type: type[Item]) -> list[str]:
    return [info.name for info in fields(item_type) if info.required]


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
    namespace: str | None
    pod: str | None
    job: str | None
    user: str | None

    def __str__(self) -> str:
        return "/".join(filter(None, (self.namespace, self.pod) if self.pod else (self.user, self.job)))


class ProcessItem(Item, kw_only=True):
    pid: int | None
    user: str | None
    command: str | None
    memory_used_bytes: int | None
    rank: int | None
    world_size: int | None
    job_id: str | None

    def __str__(self) -> str:
        return str(self.pid)


class DeviceItem(Item, kw_only=True):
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
    context: str | UnsetType = UNSET


def device_item(device: Device) -> DeviceItem:
    return DeviceItem.of(
        device,
        sampled_at=timestamp(device.sampled_at),
        duty_cycle_percent=rounded(device.duty_percent),
        power_watts=rounded(device.power_watts, 3),
        temperature_celsius=rounded(device.temperature_celsius),
        fan_percent=rounded(device.fan_percent),
        holders=list(map(HolderItem.of, device.holders)),
        condor_id=device.scheduler_id or UNSET,
        processes=UNSET if device.processes is None else list(map(ProcessItem.of, device.processes)),
    )


class JobRefItem(Item, kw_only=True):
    namespace: str
    name: str
    kind: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class FindingItem(Item, kw_only=True):
    id: str
    severity: str
    message: str
    since: str | None
    evidence: dict[str, Any]
    jobs: list[JobRefItem]
    pod: str | None
    node: str | None
    uuid: str | None
    exempted_by: str | None
    context: str | UnsetType = UNSET

    def __str__(self) -> str:
        return self.id


def finding_item(finding: Finding) -> FindingItem:
    return FindingItem.of(
        finding,
        severity=finding.severity.value,
        since=timestamp(finding.since),
        jobs=[JobRefItem.of(job) for job in finding.jobs],
    )


class HistoryItem(Item, kw_only=True):
    """Sums up what a job or an instance did in the period of `--since`."""

    mean_duty_cycle_percent: float | None
    mean_tensor_active_percent: float | None
    peak_memory_used_bytes: int | None
    gpu_hours: float | None
    held_seconds: int
    coverage_percent: float | None
    mean_power_watts: float | None
    energy_kwh: float | None


def _history_item(period: Period) -> HistoryItem:
    return HistoryItem(
        mean_duty_cycle_percent=rounded(period.mean_duty_percent),
        mean_tensor_active_percent=rounded(period.mean_tensor_percent),
        peak_memory_used_bytes=period.peak_memory_used_bytes,
        gpu_hours=rounded(period.gpu_hours),
        held_seconds=round(period.held_seconds),
        coverage_percent=rounded(period.coverage_percent, 1),
        mean_power_watts=rounded(period.mean_power_watts),
        energy_kwh=rounded(period.energy_kwh, 3),
    )


class InstanceItem(Item, kw_only=True):
    name: str
    role: str | None
    rank: int | None
    status: str
    reason: str | None
    restarts: int
    node: str | None
    requested_gpus: int | None
    allocated_gpus: int | None
    requested_shares: float | None
    allocated_shares: float | None
    history: HistoryItem | UnsetType = UNSET
    devices: list[DeviceItem]
    cpu_cores: float | None
    cpu_limit_cores: float | None
    host_memory_bytes: float | None
    host_memory_limit_bytes: float | None


def instance_item(instance: Instance) -> InstanceItem:
    return InstanceItem.of(
        instance.pod,
        role=instance.role,
        rank=instance.rank,
        requested_gpus=gpus_of(instance.requested),
        allocated_gpus=gpus_of(instance.allocated),
        requested_shares=shares_of(instance.requested),
        allocated_shares=shares_of(instance.allocated),
        history=_history_item(instance.history) if instance.history else UNSET,
        devices=[device_item(device) for device in instance.devices],
        **host_values(instance.host),
    )


def host_values(host: HostUse) -> dict[str, float | None]:
    return {
        "cpu_cores": rounded(host.cpu_cores),
        "cpu_limit_cores": rounded(host.cpu_limit_cores, 3),
        "host_memory_bytes": rounded(host.memory_bytes, 0),
        "host_memory_limit_bytes": rounded(host.memory_limit_bytes, 0),
    }


class InstanceRefItem(Item, kw_only=True):
    """Names an instance and its job at the start of a CSV record."""

    namespace: str
    job: str
    instance: str
    context: str | UnsetType = UNSET


class JobItem(Item, kw_only=True):
    """A job. `--since` adds its history, `idle` the idle keys, and `job NAME` its instances."""

    namespace: str
    name: str
    kind: str
    api_group: str
    uid: str | None
    labels: dict[str, str]
    queue: str | None
    status: str
    reason: str | None
    created_at: str | None
    chief_node: str | None
    requested_gpus: int | None
    allocated_gpus: int | None
    reporting_gpus: int
    requested_shares: float | None
    allocated_shares: float | None
    duty_cycle_percent: float | None
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    findings: list[FindingItem]
    history: HistoryItem | UnsetType = UNSET
    idle_gpus: int | UnsetType = UNSET
    idle_shares: int | UnsetType = UNSET
    idle_seconds: int | UnsetType = UNSET
    idle_gpu_hours: float | UnsetType | None = UNSET
    idle_at_least: bool | UnsetType = UNSET
    idle_memory_used_bytes: int | UnsetType | None = UNSET
    instances: list[InstanceItem] | UnsetType = UNSET
    owner: str | None
    recent_duty_cycle_percent: float | None
    power_watts: float | None
    context: str | UnsetType = UNSET


IDLE_KEYS = frozenset(key for key in JobItem.__struct_encode_fields__ if key.startswith("idle"))


def job_item(job: Job, with_instances: bool = False) -> JobItem:
    item = JobItem.of(
        job,
        kind=job.kind.kind,
        api_group=job.kind.group,
        status=job.status.value,
        created_at=timestamp(job.created_at),
        chief_node=job.chief.node if job.chief else None,
        requested_gpus=gpus_of(job.requested),
        allocated_gpus=gpus_of(job.allocated),
        reporting_gpus=job.usage.reporting,
        requested_shares=shares_of(job.requested),
        allocated_shares=shares_of(job.allocated),
        duty_cycle_percent=rounded(job.usage.duty_percent),
        memory_used_bytes=job.usage.memory_used_bytes,
        memory_total_bytes=job.usage.memory_total_bytes,
        findings=[finding_item(finding) for finding in job.findings],
        history=_history_item(job.history) if job.history else UNSET,
        instances=[instance_item(instance) for instance in job.instances] if with_instances else UNSET,
        recent_duty_cycle_percent=rounded(job.usage.recent_duty_percent),
        power_watts=rounded(job.usage.power_watts),
    )
    if idleness := job.idleness:
        item.idle_gpus, item.idle_shares = idleness.gpus, idleness.shares
        item.idle_seconds, item.idle_at_least = round(idleness.seconds), idleness.at_least
        item.idle_gpu_hours, item.idle_memory_used_bytes = rounded(idleness.gpu_hours), idleness.memory_used_bytes
    return item


class RemovedJobItem(Item, kw_only=True):
    namespace: str
    name: str
    kind: str
    status: str
    removed_at: str | None = field(name="at")
    context: str | UnsetType = UNSET


def removed_job_item(removed: RemovedJob) -> RemovedJobItem:
    return RemovedJobItem.of(
        removed.job, kind=removed.job.kind.kind, status=removed.status, removed_at=timestamp(removed.at)
    )
