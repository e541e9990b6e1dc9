"""The items of jobs and their instances."""

from msgspec import UNSET, UnsetType, field

from kubectl_gputop.model.jobs import Instance, Job, Period, RemovedJob
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.render.items import (
    DeviceItem,
    FindingItem,
    Item,
    device_item,
    finding_item,
    gpus_of,
    rounded,
    shares_of,
    timestamp,
)


class HistoryItem(Item, kw_only=True):
    """This item sums up what a job or an instance did in the period of `--since`."""

    mean_duty_cycle_percent: float | None
    mean_tensor_active_percent: float | None
    peak_memory_used_bytes: int | None
    gpu_hours: float | None
    held_seconds: int
    coverage_percent: float | None
    mean_power_watts: float | None
    energy_kwh: float | None


def history_item(period: Period) -> HistoryItem:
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
    """This item is one pod of a job, with its devices."""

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


def instance_item(instance: Instance) -> InstanceItem:
    return InstanceItem(
        name=instance.pod.name,
        role=instance.role,
        rank=instance.rank,
        status=instance.pod.status,
        reason=instance.pod.reason,
        restarts=instance.pod.restarts,
        node=instance.pod.node,
        requested_gpus=gpus_of(instance.requested),
        allocated_gpus=gpus_of(instance.allocated),
        requested_shares=shares_of(instance.requested),
        allocated_shares=shares_of(instance.allocated),
        history=history_item(instance.history) if instance.history else UNSET,
        devices=[device_item(device) for device in instance.devices],
    )


class InstanceRefItem(Item, kw_only=True):
    """This item names an instance and its job at the start of a CSV record."""

    namespace: str
    job: str
    instance: str


class JobItem(Item, kw_only=True):
    """This item is a job. `--since` adds its history, `idle` the idle keys, and `job NAME` its instances."""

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


IDLE_KEYS = frozenset(key for key in JobItem.__struct_encode_fields__ if key.startswith("idle"))


def job_item(job: Job, with_instances: bool = False) -> JobItem:
    idleness = job.idleness
    return JobItem(
        namespace=job.namespace,
        name=job.name,
        kind=job.kind.kind,
        api_group=job.kind.group,
        uid=job.uid,
        labels=job.labels,
        queue=job.queue,
        status=job.status.value,
        reason=job.reason,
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
        history=history_item(job.history) if job.history else UNSET,
        idle_gpus=idleness.gpus if idleness else UNSET,
        idle_shares=idleness.shares if idleness else UNSET,
        idle_seconds=round(idleness.seconds) if idleness else UNSET,
        idle_gpu_hours=rounded(idleness.gpu_hours) if idleness else UNSET,
        idle_at_least=idleness.at_least if idleness else UNSET,
        idle_memory_used_bytes=idleness.memory_used_bytes if idleness else UNSET,
        instances=[instance_item(instance) for instance in job.instances] if with_instances else UNSET,
        owner=job.owner,
        recent_duty_cycle_percent=rounded(job.usage.recent_duty_percent),
        power_watts=rounded(job.usage.power_watts),
    )


class JobTotalsItem(Item, kw_only=True):
    """This item adds up the GPUs and the shares of the listed jobs."""

    requested_gpus: int
    allocated_gpus: int
    requested_shares: float | None
    allocated_shares: float | None


def job_totals_item(*, requested: GpuCount, allocated: GpuCount) -> JobTotalsItem:
    return JobTotalsItem(
        requested_gpus=requested.gpus,
        allocated_gpus=allocated.gpus,
        requested_shares=rounded(requested.shares, 6),
        allocated_shares=rounded(allocated.shares, 6),
    )


class RemovedJobItem(Item, kw_only=True):
    """This item is a job that a live view listed until it finished or was deleted."""

    namespace: str
    name: str
    kind: str
    status: str
    removed_at: str | None = field(name="at")


def removed_job_item(removed: RemovedJob) -> RemovedJobItem:
    return RemovedJobItem(
        namespace=removed.job.namespace,
        name=removed.job.name,
        kind=removed.job.kind.kind,
        status=removed.status,
        removed_at=timestamp(removed.at),
    )
