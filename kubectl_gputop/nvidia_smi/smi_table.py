"""Reads nvidia-smi's plain table. Widths change with the driver, so rows are recognised by their cells."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device, Process, pci_bus_id
from kubectl_gputop.nvidia_smi import values
from kubectl_gputop.nvidia_smi.values import Capture, InputWarning, Lines, UnreadableError, Warn

_NAME_CELL = re.compile(r"(\d{1,4})\.? +(.*?)(?: +(?:On|Off|N/A|WDDM|TCC|MCDM|ERR!))?")
_PROCESS = re.compile(
    r"(\d{1,4}) +(?:(\d{1,4}|N/A) +(?:\d+|N/A) +)?(\d{1,10}) +(?:[CGM+]{1,5} +)?(.*?) +(\d+ ?Mi?B|N/A)"
)
_SLICE = re.compile(r"(\d{1,4}) +(\d{1,4}|N/A) +(?:\d+|N/A) +\d+")
_DATE = re.compile(r"[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d \d{4}")
_PAIR = re.compile(r"(N/A|[^/]*?) */ *(.*)")


def cells_of(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("|")[1:-1]]


def is_gpu_row(cells: list[str]) -> bool:
    return len(cells) == 3 and bool(_NAME_CELL.fullmatch(cells[0])) and not _SLICE.fullmatch(cells[0])


def _pair(cell: str) -> tuple[str, str | None]:
    match = None if cell == "N/A" else _PAIR.fullmatch(cell)
    return (match[1], match[2]) if match else (cell, None)


class _SmiTable:
    def __init__(self) -> None:
        self.sampled_at: float | None = None
        self.devices: dict[tuple[int | None, int | None], Device] = {}
        self._lost: dict[str, Device] = {}
        self.pending: Device | None = None
        """A GPU whose second line is still to come."""
        self._processes: dict[tuple[int | None, int | None], list[Process]] = defaultdict(list)
        self._section = "gpus"

    def add(self, cells: list[str]) -> None:
        if self.pending:
            self._add_values(self.pending, cells)
        elif cells[0].startswith(("Processes:", "Compute processes:")):
            self._section = "processes"
        elif cells[0].startswith("MIG devices"):
            self._section = "slices"
        elif self._section == "processes":
            self._add_process("|".join(cells))
        elif match := _SLICE.fullmatch(cells[0]):
            self._add_slice(int(match[1]), values.integer(match[2]), cells[1:])
        elif is_gpu_row(cells) and (match := _NAME_CELL.fullmatch(cells[0])):
            bus = pci_bus_id(cells[1].partition(" ")[0])
            self.pending = Device(
                card=bus or match[1],
                index=int(match[1]),
                pci_bus_id=bus,
                model=values.optional_text(match[2]),
                sampled_at=self.sampled_at,
            )
        elif len(cells) == 3 and "MiB" in cells[1] and self._section == "gpus":
            raise UnreadableError("these values belong to no GPU: the line above them is missing")

    def _add_values(self, device: Device, cells: list[str]) -> None:
        state = cells[0].replace(" C ", "C ").split(maxsplit=3)
        if len(cells) != 3 or len(state) != 4 or not re.fullmatch(r"P\d+|N/A|ERR!", state[2]):
            raise UnreadableError(f"the line with the values of GPU {device.index} is missing or damaged")
        used, total = _pair(cells[1].rpartition("%")[2].strip())
        self.pending = None
        self.devices[device.index, None] = replace(
            device,
            fan_percent=values.fan(state[0]),
            temperature_celsius=values.celsius(state[1]),
            power_watts=values.watts(_pair(state[3])[0]),
            memory_used_bytes=values.memory_bytes(used),
            memory_total_bytes=values.memory_bytes(total),
            duty_percent=values.percent(cells[2].partition(" ")[0]),
            error="nvidia-smi shows ERR!" if "ERR!" in "".join(cells) else None,
        )

    def _add_slice(self, index: int, instance: int | None, cells: list[str]) -> None:
        if (card := self.devices.get((index, None))) and cells and instance is not None:
            used, total = _pair(cells[0])
            self.devices[index, instance] = values.slice_of(card, instance, used, total)
            values.check_size(len(self.devices))

    def _add_process(self, row: str) -> None:
        if match := _PROCESS.fullmatch(row):
            processes = self._processes[int(match[1]), values.integer(match[2])]
            processes.append(Process(int(match[3]), match[4], values.memory_bytes(match[5])))
            values.check_size(len(self._processes), len(processes))

    def add_remark(self, line: str, warn: Warn) -> None:
        """Read a line from outside the table's frame."""
        if lost := values.lost_gpu(line):
            self._lost[lost.card] = lost
            values.check_size(len(self._lost))
        elif line.lstrip().startswith("WARNING:"):
            warn(InputWarning(f"nvidia-smi says: {line.strip().removeprefix('WARNING:').strip()}", partial=False))

    def ends_before(self, cells: list[str]) -> bool:
        """Tell whether this row begins the next table."""
        repeated = is_gpu_row(cells) and (int(cells[0].split()[0].rstrip(".")), None) in self.devices
        return (repeated or cells[0].startswith("NVIDIA-SMI")) and bool(self.devices or self.pending)

    def capture(self) -> Capture:
        devices = self.devices
        if self._section == "processes":
            devices = {key: replace(device, processes=tuple(self._processes[key])) for key, device in devices.items()}
        return [*sorted(devices.values(), key=lambda device: device.position), *self._lost.values()]


def read_tables(lines: Lines, warn: Warn) -> Iterator[Capture]:
    table, next_timestamp = _SmiTable(), None
    for number, line in lines:
        if len(line) > 1000 or line.count("|") < 2:
            if date := _DATE.search(line[:1000]):
                next_timestamp = values.timestamp(date[0])
            else:
                table.add_remark(line, warn)
            continue
        if table.ends_before(cells := cells_of(line)):
            yield table.capture()
            table = _SmiTable()
        if not table.devices and next_timestamp:
            table.sampled_at, next_timestamp = next_timestamp, None
        try:
            table.add(cells)
        except UnreadableError as error:
            raise UnreadableError(f"line {number}: {error}") from None
    if table.pending:
        warn(InputWarning(f"the last table is cut short, in the middle of GPU {table.pending.index}", partial=True))
    yield table.capture()
