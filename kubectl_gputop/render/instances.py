"""The columns of a job's instances, for `job NAME` and for a job's page on the live screen."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.jobs import Instance
from kubectl_gputop.model.units import GIB, number
from kubectl_gputop.render import device_sums, devices, text
from kubectl_gputop.render.tables import Column, Table
from kubectl_gputop.render.text import Cell, Color


def _node_rank_cell(instance: Instance) -> Cell:
    return text.NOT_APPLICABLE if instance.rank is None else Cell(str(instance.rank))


def _process_ranks_cell(instance: Instance) -> Cell:
    ranks = instance.process_ranks
    return Cell("-" if ranks is None else "-".join(map(str, dict.fromkeys(ranks))))


def _status_cell(instance: Instance) -> Cell:
    pod = instance.pod
    return Cell(pod.status, Color.BAD if pod.crashing or pod.phase == "Failed" else Color.PLAIN)


def pod_columns(wide: bool, with_ranks: bool = False, is_brief: bool = False) -> list[Column[Instance]]:
    """Return the first columns of a table of instances. A brief one has STATUS only if some pod does not run."""
    return [
        Column("INSTANCE", lambda instance: Cell(instance.pod.name)),
        Column("ROLE", lambda instance: Cell(instance.role or "-"), priority=5, shown=wide),
        Column("NODE-RANK", _node_rank_cell, priority=4, is_relevant=lambda instance: instance.rank is not None),
        Column("RANKS", _process_ranks_cell, priority=5, is_relevant=lambda row: with_ranks and row.process_ranks),
        Column("STATUS", _status_cell, priority=1, is_relevant=lambda row: not is_brief or row.pod.status != "Running"),
        Column("RESTARTS", lambda instance: Cell(str(instance.pod.restarts)), priority=5, shown=wide),
        Column("NODE", lambda instance: text.optional(instance.pod.node), priority=1 if is_brief else 3),
    ]


def _against_limit(used: float | None, limit: float | None, unit: str = "", is_bad: bool = False) -> Cell:
    if used is None:
        return text.known(None)
    return Cell(
        f"{used:.1f}{f'/{number(round(limit, 1))}' if limit else ''}{unit}", Color.WARN if is_bad else Color.PLAIN
    )


def _cpu_cell(instance: Instance) -> Cell:
    host = instance.host
    return _against_limit(host.cpu_cores, host.cpu_limit_cores, is_bad=(host.throttled_percent or 0) >= 50)


def _host_memory_cell(instance: Instance) -> Cell:
    used, limit = (size and size / GIB for size in (instance.host.memory_bytes, instance.host.memory_limit_bytes))
    return _against_limit(used, limit, "GiB")


HOST_COLUMNS: list[Column[Instance]] = [
    Column("CPU", _cpu_cell, priority=4, is_relevant=lambda instance: instance.host.cpu_cores is not None),
    Column("HOST-MEMORY", _host_memory_cell, priority=5, is_relevant=lambda instance: instance.host.memory_bytes),
]


class InstanceRow(NamedTuple):
    """A row of `job NAME` is one device of one instance."""

    instance: Instance
    device: Device


def instance_rows(instances: Sequence[Instance]) -> list[InstanceRow]:
    """Return a row for each GPU, with or without a sample. An instance that has no sample at all gets one row."""
    rows = []
    for instance in instances:
        missing = instance.usage.expected - len(instance.devices) if instance.devices else 1
        placeholders = (Device(card=f"?{index}") for index in range(missing))
        rows += [InstanceRow(instance, device) for device in (*instance.devices, *placeholders)]
    return rows


def device_columns(wide: bool) -> list[Column[InstanceRow]]:
    """Return the columns that show a row's device."""

    def gpu_cell(row: InstanceRow) -> Cell:
        return devices.GPU.cell(row.device) if row.instance.requested else text.NOT_APPLICABLE

    def of_device(column: Column[Device]) -> Column[InstanceRow]:
        return column.through(lambda row: row.device)

    return [
        replace(of_device(devices.GPU), cell=gpu_cell),
        *map(of_device, devices.SAMPLE_COLUMNS),
        of_device(devices.MODEL).with_priority(7).shown_if(wide),
        of_device(devices.UUID).with_priority(8).shown_if(wide),
    ]


def instance_table(instances: Sequence[Instance], wide: bool, is_brief: bool = False) -> Table[InstanceRow]:
    leading: list[Column[InstanceRow]] = [
        column.through(lambda row: row.instance) for column in pod_columns(wide, with_ranks=wide, is_brief=is_brief)
    ]
    gpu, duty, *others = device_columns(wide)
    recent_duty: Column[InstanceRow] = device_sums.RECENT_DUTY.through(lambda row: row.device)
    trailing: list[Column[InstanceRow]] = [column.through(lambda row: row.instance) for column in HOST_COLUMNS]
    return Table(columns=[*leading, gpu, duty, recent_duty, *others, *trailing], rows=instance_rows(instances))
