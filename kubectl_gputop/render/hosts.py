"""What `host` prints: the devices, and the processes on them."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.commands.host import HostList
from kubectl_gputop.model.devices import Device, Process
from kubectl_gputop.model.units import pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.devices import DEVICES, GPU, NODE, device_table
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell
from kubectl_gputop.render.views import View


class ProcessRow(NamedTuple):
    device: Device
    process: Process


def _rank_cell(row: ProcessRow) -> Cell:
    rank, size = row.process.rank, row.process.world_size
    label = str(rank) if size is None else f"{rank}/{size}"
    return text.NOT_APPLICABLE if rank is None else Cell(label)


def process_table(devices: Sequence[Device]) -> Table[ProcessRow]:
    rows = [ProcessRow(device, process) for device in devices for process in device.processes or ()]
    columns: list[Column[ProcessRow]] = [
        NODE.with_priority(2).through(lambda row: row.device),
        GPU.with_priority(1).through(lambda row: row.device),
        Column("PID", lambda row: text.known(row.process.pid)),
        Column("USER", lambda row: text.known(row.process.user)),
        Column(
            "MEMORY",
            lambda row: text.size(row.process.memory_used_bytes),
            sort_key=lambda row: (row.process.memory_used_bytes,),
        ),
        Column("RANK", _rank_cell, is_relevant=lambda row: row.process.rank is not None),
        Column("JOB", lambda row: Cell(row.process.job_id or "-"), is_relevant=lambda row: row.process.job_id),
        Column("COMMAND", lambda row: text.known(row.process.command)),
    ]
    return Table(columns=columns, rows=rows, ends_in_prose=True)


def _host_blocks(result: HostList, wide: bool) -> list[Block]:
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


HOSTS: View[HostList] = replace(DEVICES, blocks=_host_blocks)
