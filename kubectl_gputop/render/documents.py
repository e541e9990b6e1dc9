"""The JSON, YAML and CSV shapes. Their keys are a public contract."""

import csv
import io
import json
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from kubectl_gputop.model.devices import Device, Process
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.jobs import Instance, Job, Period, RemovedJob
from kubectl_gputop.model.nodes import ModelTotal, Node
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.reports import Report
from kubectl_gputop.render.text import printable

Document = dict[str, Any]


@lru_cache(maxsize=4096)
def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def rounded(value: float | None, digits: int = 2) -> float | None:
    if value is None:
        return None
    value = round(value, digits)
    return int(value) if value == int(value) else value


def _gpus(amount: GpuCount) -> int | None:
    return amount.gpus if amount.known else None


def _shares(amount: GpuCount) -> float | None:
    return rounded(amount.shares, 6) if amount.known else None


def envelope(kind: str, report: Report, items: list[Document], **more: object) -> Document:
    return {
        "apiVersion": "gputop/v1",
        "kind": kind,
        "generatedAt": timestamp(report.now),
        "complete": report.complete,
        "stale": report.stale,
        "warnings": [{"code": warning.code, "message": warning.message} for warning in report.warnings],
        "metrics": {"source": report.source, "sampleAgeSeconds": rounded(report.sample_age_seconds, 1)},
        **more,
        "items": items,
    }


def job_totals(report: Report) -> Document:
    return {
        "requestedGpus": report.requested.gpus,
        "allocatedGpus": report.allocated.gpus,
        "requestedShares": rounded(report.requested.shares, 6),
        "allocatedShares": rounded(report.allocated.shares, 6),
    }


def job_item(job: Job, with_instances: bool = False) -> Document:
    item = {
        "namespace": job.namespace,
        "name": job.name,
        "kind": job.kind.kind,
        "apiGroup": job.kind.group,
        "uid": job.uid,
        "labels": job.labels,
        "queue": job.queue,
        "status": job.status.value,
        "reason": job.reason,
        "createdAt": timestamp(job.created_at),
        "chiefNode": job.chief.node if job.chief else None,
        "requestedGpus": _gpus(job.requested),
        "allocatedGpus": _gpus(job.allocated),
        "reportingGpus": job.usage.reporting,
        "requestedShares": _shares(job.requested),
        "allocatedShares": _shares(job.allocated),
        "dutyCyclePercent": rounded(job.usage.duty_percent),
        "memoryUsedBytes": job.usage.memory_used_bytes,
        "memoryTotalBytes": job.usage.memory_total_bytes,
        "findings": [finding_item(finding) for finding in job.findings],
        **_history(job.history),
    }
    if idle := job.idleness:
        item["idleGpus"] = idle.gpus
        item["idleShares"] = idle.shares
        item["idleSeconds"] = round(idle.seconds)
        item["idleGpuHours"] = rounded(idle.gpu_hours)
        item["idleAtLeast"] = idle.at_least
        item["idleMemoryUsedBytes"] = idle.memory_used_bytes
    if with_instances:
        item["instances"] = [instance_item(instance) for instance in job.instances]
    return item


def departure_item(departure: RemovedJob) -> Document:
    job = departure.job
    return {
        "namespace": job.namespace,
        "name": job.name,
        "kind": job.kind.kind,
        "status": departure.status,
        "at": timestamp(departure.at),
    }


def _history(period: Period | None) -> Document:
    if period is None:
        return {}
    history = {
        "meanDutyCyclePercent": rounded(period.mean_duty_percent),
        "meanTensorActivePercent": rounded(period.mean_tensor_percent),
        "peakMemoryUsedBytes": period.peak_memory_used_bytes,
        "gpuHours": rounded(period.gpu_hours),
        "heldSeconds": round(period.held_seconds),
        "coveragePercent": rounded(period.coverage_percent, 1),
    }
    return {"history": history}


def instance_item(instance: Instance) -> Document:
    return {
        "name": instance.pod.name,
        "role": instance.role,
        "rank": instance.rank,
        "status": instance.pod.status,
        "reason": instance.pod.reason,
        "restarts": instance.pod.restarts,
        "node": instance.pod.node,
        "requestedGpus": _gpus(instance.requested),
        "allocatedGpus": _gpus(instance.allocated),
        "requestedShares": _shares(instance.requested),
        "allocatedShares": _shares(instance.allocated),
        **_history(instance.history),
        "devices": [device_item(device) for device in instance.devices],
    }


def device_item(device: Device) -> Document:
    item = {
        "node": device.node,
        "index": device.index,
        "uuid": device.uuid,
        "pciBusId": device.pci_bus_id,
        "model": device.model,
        "migInstance": device.mig_instance,
        "migProfile": device.mig_profile,
        "shared": device.shared,
        "free": device.free,
        "sampledAt": timestamp(device.sampled_at),
        "error": device.error,
        "dutyCyclePercent": rounded(device.duty_percent),
        "memoryUsedBytes": device.memory_used_bytes,
        "memoryTotalBytes": device.memory_total_bytes,
        "powerWatts": rounded(device.power_watts, 3),
        "temperatureCelsius": rounded(device.temperature_celsius),
        "fanPercent": rounded(device.fan_percent),
        "holders": [{"namespace": h.namespace, "pod": h.pod, "job": h.job, "user": h.user} for h in device.holders],
    }
    if device.scheduler_id:
        item["condorId"] = device.scheduler_id
    if device.processes is not None:
        item["processes"] = [process_item(process) for process in device.processes]
    return item


def pci_map(devices: Iterable[Device]) -> Document:
    """nvidia-smi's plain table has no UUID, so there the index stands in."""
    machines: Document = {}
    for device in devices:
        name = device.scheduler_id or device.uuid or device.index
        if device.pci_bus_id and name is not None:
            machines.setdefault(device.node or "unknown", {})[str(name)] = device.pci_bus_id
    return machines


def process_item(process: Process) -> Document:
    return {
        "pid": process.pid,
        "user": process.user,
        "command": process.command,
        "memoryUsedBytes": process.memory_used_bytes,
        "rank": process.rank,
        "worldSize": process.world_size,
        "jobId": process.job_id,
    }


def node_item(node: Node, with_devices: bool = False) -> Document:
    return {
        "name": node.name,
        "status": node.status,
        "schedulable": node.schedulable,
        "taints": list(node.taints),
        "model": node.model,
        "modes": sorted(node.modes),
        "totalGpus": node.total_gpus,
        "allocatedGpus": _gpus(node.allocated),
        "freeGpus": node.free_gpus,
        "unhealthyGpus": node.unhealthy_gpus,
        "totalShares": rounded(node.total_shares),
        "allocatedShares": _shares(node.allocated),
        "dutyCyclePercent": rounded(node.usage.duty_percent),
        **({"devices": [device_item(device) for device in node.devices]} if with_devices else {}),
    }


def model_item(total: ModelTotal) -> Document:
    return {
        "model": total.model,
        "nodes": total.nodes,
        "freeNodes": total.free_nodes,
        "totalGpus": total.total_gpus,
        "allocatedGpus": _gpus(total.allocated),
        "freeGpus": total.free_gpus,
        "schedulableGpus": total.schedulable_gpus,
        "unhealthyGpus": total.unhealthy_gpus,
        "totalShares": rounded(total.total_shares),
        "allocatedShares": _shares(total.allocated),
    }


def finding_item(finding: Finding) -> Document:
    return {
        "id": finding.id,
        "severity": finding.severity.value,
        "message": finding.message,
        "since": timestamp(finding.since),
        "evidence": finding.evidence,
        "jobs": [{"namespace": job.namespace, "name": job.name, "kind": job.kind} for job in finding.jobs],
        "pod": finding.pod,
        "node": finding.node,
        "uuid": finding.uuid,
        "exemptedBy": finding.exempted_by,
    }


def to_json(document: Document, one_line: bool) -> str:
    # ASCII only: the escapes keep control characters beyond C0 away from a terminal too.
    compact = json.dumps(document, separators=(",", ":"), check_circular=False)
    return (compact if one_line else msgspec.json.format(compact, indent=2)) + "\n"


def to_yaml(document: Document) -> str:
    import yaml

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    # Through JSON, so that an object used twice is not written as an alias.
    return yaml.dump(json.loads(json.dumps(document)), Dumper=dumper, sort_keys=False, width=2**20)


def csv_field(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet would run it as a formula.
    return ("'" if value.lstrip()[:1] in ("=", "+", "-", "@") else "") + printable(value)


def csv_lines(rows: Iterable[Sequence[object]]) -> str:
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows([csv_field(value) for value in row] for row in rows)
    return written.getvalue()


def flatten(item: Document) -> Document:
    """An item as one CSV record."""
    record = {}
    for key, value in item.items():
        if key == "history":
            record.update(value)
        elif isinstance(value, dict):
            record[key] = ";".join(f"{name}={one}" for name, one in value.items())
        elif isinstance(value, list):
            record[key] = ";".join(map(_brief, value))
        else:
            record[key] = value
    return record


def _brief(value: object) -> str:
    if not isinstance(value, dict):
        return str(value)
    if "id" in value or "pid" in value:
        return str(value.get("id") or value.get("pid"))
    parts = ("namespace", "pod") if value.get("pod") else ("namespace", "name", "user", "job")
    return "/".join(value[part] for part in parts if value.get(part))
