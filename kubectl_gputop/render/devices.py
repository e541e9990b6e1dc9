"""Tables of devices."""

from collections.abc import Sequence
from typing import NamedTuple

from kubectl_gputop.model.devices import HOT_CELSIUS, Device, Process
from kubectl_gputop.model.reports import Report
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color


def gpu_cell(device: Device) -> Cell:
    if device.scheduler_id:
        return Cell(device.scheduler_id)
    if device.index is None and device.mig_instance is None:
        return Cell(text.NA, Color.FAINT) if not device.shared else Cell("shared")
    remarks = [remark for remark in (device.mig_profile, "shared" if device.shared else None) if remark]
    return Cell(device.label + (f" ({', '.join(remarks)})" if remarks else ""))


def _temperature(device: Device) -> Cell:
    cell = text.known(device.temperature_celsius, "C")
    return Cell(cell.text, Color.BAD) if (device.temperature_celsius or 0) >= HOT_CELSIUS else cell


def _holder(device: Device) -> Cell:
    if device.holders:
        return Cell(join_truncated(map(str, device.holders)))
    return Cell(text.NONE if device.free else "<unknown>", Color.FAINT)


def measure_columns() -> list[Column[Device]]:
    return [
        Column("DUTY", lambda d: text.duty(d.duty_percent), order=lambda d: d.duty_percent),
        Column(
            "MEMORY",
            lambda d: text.memory(d.memory_used_bytes, d.memory_total_bytes),
            order=lambda d: d.memory_used_bytes,
        ),
        Column("POWER", lambda d: text.known(d.power_watts, "W"), priority=2, order=lambda d: d.power_watts),
        Column("TEMP", _temperature, priority=2, order=lambda d: d.temperature_celsius),
    ]


def device_table(devices: Sequence[Device], wide: bool, identities: bool = True) -> Table[Device]:
    held = any(device.holders or device.free is not None for device in devices)
    columns: list[Column[Device]] = [
        Column("NODE", lambda d: text.known(d.node)),
        Column("GPU", gpu_cell),
        Column("MODEL", lambda d: text.known(d.model), priority=4),
        *measure_columns(),
        Column("FAN", lambda d: text.known(d.fan_percent, "%"), wide or any(d.fan_percent for d in devices), 7),
        Column("UUID", lambda d: text.known(d.uuid), wide or (identities and any(d.uuid for d in devices)), 6),
        Column("PCI-BUS-ID", lambda d: text.known(d.pci_bus_id), wide or identities, 5),
        Column("HOLDER", _holder, held, 1),
        Column("NOTE", lambda d: Cell(d.error or "", Color.WARN), any(d.error for d in devices), 3),
    ]
    return Table(columns, devices)


class ProcessRow(NamedTuple):
    device: Device
    process: Process


def _rank(row: ProcessRow) -> Cell:
    rank, size = row.process.rank, row.process.world_size
    return Cell("-", Color.FAINT) if rank is None else Cell(str(rank) if size is None else f"{rank}/{size}")


def process_table(devices: Sequence[Device]) -> Table[ProcessRow]:
    rows = [ProcessRow(device, process) for device in devices for process in device.processes or ()]
    columns: list[Column[ProcessRow]] = [
        Column("NODE", lambda row: text.known(row.device.node), priority=2),
        Column("GPU", lambda row: gpu_cell(row.device), priority=1),
        Column("PID", lambda row: text.known(row.process.pid)),
        Column("USER", lambda row: text.known(row.process.user)),
        Column(
            "MEMORY",
            lambda row: Cell(text.mebibytes(row.process.memory_used_bytes)),
            order=lambda row: row.process.memory_used_bytes,
        ),
        Column("RANK", _rank, any(row.process.rank is not None for row in rows)),
        Column("JOB", lambda row: Cell(row.process.job_id or "-"), any(row.process.job_id for row in rows)),
        Column("COMMAND", lambda row: text.known(row.process.command)),
    ]
    return Table(columns, rows, trims_last=True)


def sample_age(report: Report) -> str:
    return "" if report.sample_age_seconds is None else f" Samples {duration(report.sample_age_seconds)} old."


def device_blocks(report: Report, wide: bool) -> list[Block]:
    if not report.devices:
        return []
    held, free = (sum(device.free is state for device in report.devices) for state in (False, True))
    unknown = len(report.devices) - held - free
    summary = f"Total: {pluralize(len(report.devices), 'device')}, {held} held, {free} free"
    summary += f", {unknown} unknown." if unknown else "."
    return [device_table(report.devices, wide), Cell(""), Cell(summary + sample_age(report))]


def host_blocks(report: Report, wide: bool) -> list[Block]:
    if not (devices := report.devices):
        return []
    blocks: list[Block] = [device_table(devices, wide)]
    if any(device.processes is not None for device in devices):
        processes = process_table(devices)
        blocks += [Cell(""), processes if processes.rows else Cell("nvidia-smi lists no processes.")]
    found = [device for device in devices if device.card]
    slices = sum(device.mig_instance is not None for device in found)
    summary = pluralize(len(found) - slices, "GPU") + (f" and {pluralize(slices, 'MIG slice')}" if slices else "")
    summary += f" on {pluralize(len({device.node for device in found}), 'machine')}"
    summary += f"; {len(devices) - len(found)} gave no answer" if len(found) < len(devices) else ""
    return [*blocks, Cell(""), Cell(f"Total: {summary}.{sample_age(report)}")]
