"""What `device` prints. `host`, `node NAME` and `job NAME` use its columns too."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal, Protocol

from kubectl_gputop.model.devices import Device, Metric
from kubectl_gputop.model.gpu_models import gpu_model
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.samples import SENSORS, MetricNeeds
from kubectl_gputop.model.units import join_truncated, pluralize
from kubectl_gputop.render import device_sums, text
from kubectl_gputop.render.documents import Document, DocumentItem, build_document, to_json
from kubectl_gputop.render.items import DeviceItem, device_item
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.render.views import View


class HasDevices(Protocol):
    """A result that lists devices, inside Kubernetes or outside it."""

    @property
    def header(self) -> Header: ...

    @property
    def devices(self) -> Sequence[Device]: ...


def _gpu_cell(device: Device) -> Cell:
    if device.scheduler_id:
        return Cell(device.scheduler_id)
    if device.index is None and device.mig_instance is None:
        return Cell(text.NA, Color.FAINT) if not device.shared else Cell("shared")
    remarks = [remark for remark in (device.mig_profile, "shared" if device.shared else None) if remark]
    return Cell(device.label + (f" ({', '.join(remarks)})" if remarks else ""))


def _temperature_cell(device: Device) -> Cell:
    cell = text.known(device.temperature_celsius, "C")
    is_hot = (device.temperature_celsius or 0) >= gpu_model(device.model).hot_celsius
    return Cell(cell.text, Color.BAD) if is_hot else cell


def _holder_cell(device: Device) -> Cell:
    if device.holders:
        return Cell(join_truncated(map(str, device.holders)))
    return Cell({True: text.NONE, False: "<unusable>", None: "<unknown>"}[device.free], Color.FAINT)


def _latest(metric: Metric) -> MetricNeeds:
    return MetricNeeds(latest=frozenset({metric}))


NODE: Column[Device] = Column("NODE", lambda device: text.known(device.node))
GPU: Column[Device] = Column("GPU", _gpu_cell)
MODEL: Column[Device] = Column("MODEL", lambda device: text.known(device.model), priority=4)
DUTY: Column[Device] = Column(
    "DUTY", lambda device: text.duty(device.duty_percent), sort_key=lambda device: (device.duty_percent,)
)
MEMORY: Column[Device] = Column(
    "MEMORY",
    lambda device: text.memory(device.memory_used_bytes, device.memory_total_bytes),
    sort_key=lambda device: (device.memory_used_bytes,),
    priority=1,
)
POWER: Column[Device] = device_sums.POWER.with_priority(2)
TEMPERATURE: Column[Device] = Column(
    "TEMP",
    _temperature_cell,
    sort_key=lambda device: (device.temperature_celsius,),
    priority=2,
    needs=_latest(Metric.TEMPERATURE),
)
FAN: Column[Device] = Column(
    "FAN", lambda device: text.known(device.fan_percent, "%"), priority=7, needs=_latest(Metric.FAN)
)
UUID: Column[Device] = Column("UUID", lambda device: text.known(device.uuid), priority=6)
PCI_BUS_ID: Column[Device] = Column("PCI-BUS-ID", lambda device: text.known(device.pci_bus_id), priority=5)
HOLDER: Column[Device] = Column("HOLDER", _holder_cell)
NOTE: Column[Device] = Column("NOTE", lambda device: Cell(device.error or "", Color.WARN))

SAMPLE_COLUMNS = (DUTY, MEMORY, POWER, TEMPERATURE)


def device_table(devices: Sequence[Device], wide: bool, with_ids: bool = True) -> Table[Device]:
    columns = [
        NODE,
        GPU,
        MODEL,
        *SAMPLE_COLUMNS,
        FAN.shown_if_any(lambda device: wide or device.fan_percent),
        UUID.shown_if_any(lambda device: wide or (with_ids and device.uuid)),
        PCI_BUS_ID.shown_if(wide or with_ids),
        HOLDER.shown_if_any(lambda device: device.holders or device.free is not None),
        NOTE.shown_if_any(lambda device: device.error),
    ]
    return Table(columns=columns, rows=devices)


def _device_blocks(result: HasDevices, wide: bool) -> list[Block]:
    if not (devices := result.devices):
        return []
    held, free = sum(bool(device.holders) for device in devices), sum(device.free is True for device in devices)
    unusable = sum(device.free is False and not device.holders for device in devices)
    unknown = len(devices) - held - free - unusable
    summary = f"Total: {pluralize(len(devices), 'device')}, {held} held, {free} free"
    summary += f", {unusable} unusable" if unusable else ""
    summary += f", {unknown} unknown." if unknown else "."
    return [device_table(devices, wide), Cell(""), Cell(summary + text.sample_age(result.header))]


def pci_map(devices: Iterable[Device]) -> Document:
    """Map each machine's GPUs to their PCI bus ids. nvidia-smi's plain table has no UUID, so there the index serves."""
    machines: Document = {}
    for device in devices:
        name = device.scheduler_id or device.uuid or device.index
        if device.pci_bus_id and name is not None:
            machines.setdefault("/".join(filter(None, (device.context, device.node or "unknown"))), {})[str(name)] = (
                device.pci_bus_id
            )
    return machines


class DeviceListDocument(DocumentItem, kw_only=True):
    """From `device` and `host`."""

    kind: Literal["DeviceList"]
    items: list[DeviceItem]


def _device_items(result: HasDevices) -> list[DeviceItem]:
    return [device_item(device) for device in result.devices]


DEVICES: View[Any] = View(
    blocks=_device_blocks,
    document=lambda result: build_document(DeviceListDocument, result.header, items=_device_items(result)),
    csv=lambda result: item_columns(DeviceItem, _device_items(result)),
    names=lambda result: (f"{device.node}/{device.label}" for device in result.devices if device.index is not None),
    nothing="No GPUs found",
    formats={"pci-map": lambda result, streaming: to_json(pci_map(result.devices), one_line=streaming)},
    empty_table=partial(device_table, ()),
    item_needs=SENSORS,
)
