"""This module defines the tables of devices and of their processes, for `device`, `host` and `node NAME`."""

from collections.abc import Sequence
from typing import NamedTuple

from kubectl_gputop.commands.device import DeviceList
from kubectl_gputop.model.devices import Device, Process
from kubectl_gputop.model.gpu_models import gpu_model
from kubectl_gputop.model.units import join_truncated, pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color


def _gpu_cell(device: Device) -> Cell:
    if device.scheduler_id:
        return Cell(device.scheduler_id)
    if device.index is None and device.mig_instance is None:
        return Cell(text.NA, Color.FAINT) if not device.shared else Cell("shared")
    remarks = [remark for remark in (device.mig_profile, "shared" if device.shared else None) if remark]
    return Cell(device.label + (f" ({', '.join(remarks)})" if remarks else ""))


def _temperature_cell(device: Device) -> Cell:
    cell = text.known(device.temperature_celsius, "C")
    return (
        Cell(cell.text, Color.BAD) if (device.temperature_celsius or 0) >= gpu_model(device.model).hot_celsius else cell
    )


def _holder_cell(device: Device) -> Cell:
    if device.holders:
        return Cell(join_truncated(map(str, device.holders)))
    return Cell(text.NONE if device.free else "<unknown>" if device.free is None else "<unusable>", Color.FAINT)


NODE: Column[Device] = Column(id="node", header="NODE", cell=lambda device: text.known(device.node))
GPU: Column[Device] = Column(id="gpu", header="GPU", cell=_gpu_cell)
MODEL: Column[Device] = Column(id="model", header="MODEL", cell=lambda device: text.known(device.model), priority=4)
DUTY: Column[Device] = Column(
    id="duty",
    header="DUTY",
    cell=lambda device: text.duty(device.duty_percent),
    sort_key=lambda device: (device.duty_percent,),
)
MEMORY: Column[Device] = Column(
    id="memory",
    header="MEMORY",
    cell=lambda device: text.memory(device.memory_used_bytes, device.memory_total_bytes),
    sort_key=lambda device: (device.memory_used_bytes,),
    priority=1,
)
POWER: Column[Device] = Column(
    id="power",
    header="POWER",
    cell=lambda device: text.known(device.power_watts, "W"),
    sort_key=lambda device: (device.power_watts,),
    priority=2,
)
TEMPERATURE: Column[Device] = Column(
    id="temperature",
    header="TEMP",
    cell=_temperature_cell,
    sort_key=lambda device: (device.temperature_celsius,),
    priority=2,
)
FAN: Column[Device] = Column(
    id="fan", header="FAN", cell=lambda device: text.known(device.fan_percent, "%"), priority=7
)
UUID: Column[Device] = Column(id="uuid", header="UUID", cell=lambda device: text.known(device.uuid), priority=6)
PCI_BUS_ID: Column[Device] = Column(
    id="pci-bus-id", header="PCI-BUS-ID", cell=lambda device: text.known(device.pci_bus_id), priority=5
)
HOLDER: Column[Device] = Column(id="holder", header="HOLDER", cell=_holder_cell)
NOTE: Column[Device] = Column(
    id="note", header="NOTE", cell=lambda device: Cell(device.error or "", Color.WARN), priority=0
)

SAMPLE_COLUMNS = (DUTY, MEMORY, POWER, TEMPERATURE)


def device_table(devices: Sequence[Device], wide: bool, with_ids: bool = True) -> Table[Device]:
    columns = [
        NODE,
        GPU,
        MODEL,
        *SAMPLE_COLUMNS,
        FAN.shown_if(wide or any(device.fan_percent for device in devices)),
        UUID.shown_if(wide or (with_ids and any(device.uuid for device in devices))),
        PCI_BUS_ID.shown_if(wide or with_ids),
        HOLDER.shown_if(any(device.holders or device.free is not None for device in devices)),
        NOTE.shown_if(any(device.error for device in devices)),
    ]
    return Table(columns=columns, rows=devices)


class ProcessRow(NamedTuple):
    """A row of the process table is a process on one device."""

    device: Device
    process: Process


def _rank_cell(row: ProcessRow) -> Cell:
    rank, size = row.process.rank, row.process.world_size
    return text.NOT_APPLICABLE if rank is None else Cell(str(rank) if size is None else f"{rank}/{size}")


def process_table(devices: Sequence[Device]) -> Table[ProcessRow]:
    rows = [ProcessRow(device, process) for device in devices for process in device.processes or ()]
    columns: list[Column[ProcessRow]] = [
        NODE.with_priority(2).through(lambda row: row.device),
        GPU.with_priority(1).through(lambda row: row.device),
        Column(id="pid", header="PID", cell=lambda row: text.known(row.process.pid)),
        Column(id="user", header="USER", cell=lambda row: text.known(row.process.user)),
        Column(
            id="memory",
            header="MEMORY",
            cell=lambda row: Cell(text.mebibytes(row.process.memory_used_bytes)),
            sort_key=lambda row: (row.process.memory_used_bytes,),
        ),
        Column(id="rank", header="RANK", cell=_rank_cell, shown=any(row.process.rank is not None for row in rows)),
        Column(
            id="job",
            header="JOB",
            cell=lambda row: Cell(row.process.job_id or "-"),
            shown=any(row.process.job_id for row in rows),
        ),
        Column(id="command", header="COMMAND", cell=lambda row: text.known(row.process.command)),
    ]
    return Table(columns=columns, rows=rows, ends_in_prose=True)


def device_blocks(result: DeviceList, wide: bool) -> list[Block]:
    if not (devices := result.devices):
        return []
    held, free = sum(bool(device.holders) for device in devices), sum(device.free is True for device in devices)
    unusable = sum(device.free is False and not device.holders for device in devices)
    unknown = len(devices) - held - free - unusable
    summary = f"Total: {pluralize(len(devices), 'device')}, {held} held, {free} free"
    summary += f", {unusable} unusable" if unusable else ""
    summary += f", {unknown} unknown." if unknown else "."
    return [device_table(devices, wide), Cell(""), Cell(summary + text.sample_age(result.header))]


def host_blocks(result: DeviceList, wide: bool) -> list[Block]:
    if not (devices := result.devices):
        return []
    blocks: list[Block] = [device_table(devices, wide)]
    if any(device.processes is not None for device in devices):
        processes = process_table(devices)
        blocks += [Cell(""), processes if processes.rows else Cell("nvidia-smi lists no processes.")]
    # A machine that gave no answer has a row without a card.
    gpus = [device for device in devices if device.card]
    slices = sum(device.mig_instance is not None for device in gpus)
    summary = pluralize(len(gpus) - slices, "GPU") + (f" and {pluralize(slices, 'MIG slice')}" if slices else "")
    summary += f" on {pluralize(len({device.node for device in gpus}), 'machine')}"
    summary += f"; {len(devices) - len(gpus)} gave no answer" if len(gpus) < len(devices) else ""
    return [*blocks, Cell(""), Cell(f"Total: {summary}.{text.sample_age(result.header)}")]
