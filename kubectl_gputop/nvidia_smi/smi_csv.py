"""Reads `--format=csv`, of GPUs or of processes, as nvidia-smi wrote it or as a spreadsheet saved it again."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device, Process, pci_bus_id
from kubectl_gputop.nvidia_smi import values
from kubectl_gputop.nvidia_smi.values import Capture, InputWarning, Lines, UnreadableError, Warn

# Each field: its reader, and the columns that may hold it, best first.
_FIELDS: dict[str, tuple[Callable[[str], Any], tuple[str, ...]]] = {
    "node": (values.optional_text, ("hostname", "host", "node")),
    "index": (values.integer, ("index",)),
    "uuid": (values.optional_text, ("uuid", "gpu_uuid")),
    "pci_bus_id": (pci_bus_id, ("pci.bus_id", "gpu_bus_id")),
    "model": (values.optional_text, ("name", "gpu_name")),
    "sampled_at": (values.timestamp, ("timestamp",)),
    "duty_percent": (values.percent, ("utilization.gpu",)),
    "memory_used_bytes": (values.memory_bytes, ("memory.used",)),
    "memory_total_bytes": (values.memory_bytes, ("memory.total",)),
    "power_watts": (values.watts, ("power.draw", "power.draw.average", "power.draw.instant")),
    "temperature_celsius": (values.celsius, ("temperature.gpu",)),
    "fan_percent": (values.fan, ("fan.speed",)),
    "recovery_action": (str, ("gpu_recovery_action",)),
    "reset_required": (str, ("reset_status.reset_required",)),
    "pid": (values.integer, ("pid",)),
    "command": (values.optional_text, ("process_name",)),
    "process_memory": (values.memory_bytes, ("used_gpu_memory", "used_memory")),
}
_KNOWN = {name for _, names in _FIELDS.values() for name in names}
_SPELLINGS = {re.sub(r"[._]", "", name): name for name in _KNOWN}
_GENERIC = {"index", "name", "timestamp", "pid", "hostname", "host", "node"}
_ODD_UNIT = re.compile(r"(?:used_(?:gpu_)?memory|memory\.used|memory\.total) *\[(?!Mi?B)(\w+)\]", re.IGNORECASE)
_SUMMARY_LABEL = re.compile(r"(grand |sub-?)?totals?|sum|average|avg|mean|median|(min|max)(imum)?", re.IGNORECASE)
_ID_FIELDS = ("index", "uuid", "pci_bus_id", "pid")
_MAX_UNNAMED_GPUS = 16
_ONE_RUN_SECONDS = 0.2


def _split(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip("\r\n")], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _name(cell: str) -> str:
    """Return a column's name without its unit. Tools that save a table again may respell the dots."""
    name = re.sub(r" *[\[(].*", "", cell.lower())
    return _SPELLINGS.get(re.sub(r"[._ ]", "", name), name)


class CsvHeader:
    """The header line of a CSV. It knows the delimiter and the columns, and so can read the rows below it."""

    def __init__(self, names: list[str], delimiters: str) -> None:
        self.names, self._delimiters = names, delimiters
        self.columns = [
            (field, read, names.index(name))
            for field, (read, known) in _FIELDS.items()
            for name in known
            if name in names
        ]

    @classmethod
    def of(cls, line: str) -> "CsvHeader | None":
        if "nvidia-smi" in line or "--query" in line:
            return None
        # Two delimiters: a spreadsheet that expects the first has kept each whole line in one cell.
        for delimiters in (",", ";", "\t", ";,", "\t,"):
            names = [_name(cell) for cell in cls([], delimiters).cells(line)]
            known = _KNOWN.intersection(names)
            if (known - _GENERIC or (len(known) > 1 and known == {*names})) and not re.search("[,;\t]", "".join(names)):
                return cls(names, delimiters)
        return None

    def cells(self, line: str) -> list[str]:
        cells = _split(line, self._delimiters[0])
        if self._delimiters[1:] and cells:
            cells = _split(cells[0], self._delimiters[1])
        while len(cells) > len(self.names) and not cells[-1]:
            cells.pop()
        if (extra := len(cells) - len(self.names)) > 0 and "process_name" in self.names:  # Its commas are not quoted.
            position = self.names.index("process_name")
            cells[position : position + extra + 1] = [", ".join(cells[position : position + extra + 1])]
        return cells

    def is_row(self, cells: list[str]) -> bool:
        return any(cells) and not self._is_remark(cells) and not self._is_summary(cells)

    def _is_remark(self, cells: list[str]) -> bool:
        """Tell whether the line is a prompt, a title or a warning between the rows."""
        filled = [cell for cell in cells if cell]
        single = len(filled) == 1 and not filled[0][0].isdigit() and not values.is_unavailable(filled[0])
        return (single and len(self.names) > 1) or "nvidia-smi" in filled[0] or filled[0].endswith(("$", "#", ">"))

    def _is_summary(self, cells: list[str]) -> bool:
        """Tell whether someone added this row to sum up the others. A host or a program may be named `max` too."""
        if not any(_SUMMARY_LABEL.fullmatch(cell.rstrip(":")) for cell in cells if cell[:1].isalpha()):
            return False
        ids = [cells[position] for field, _, position in self.columns if field in _ID_FIELDS and position < len(cells)]
        return not any(character.isdigit() for character in "".join(ids))

    def read(self, cells: list[str]) -> Device:
        if len(cells) != len(self.names):
            raise UnreadableError(f"it has {len(cells)} fields, and the header has {len(self.names)}")
        fields: dict[str, Any] = {}
        for field, read, position in self.columns:
            if fields.get(field) is None:
                try:
                    fields[field] = read(cells[position])
                except UnreadableError as error:
                    raise UnreadableError(f"in column {self.names[position]}, {error}") from None
        process = Process(fields.pop("pid", None), fields.pop("command", None), fields.pop("process_memory", None))
        card = fields.get("pci_bus_id") or fields.get("uuid") or fields.get("index")
        lists_processes = "pid" in self.names or "process_name" in self.names
        recovery = values.recovery_error(fields.pop("recovery_action", None), fields.pop("reset_required", None))
        fields["error"] = next((cell.strip("[]") for cell in cells if cell.startswith("[GPU ")), recovery)
        return Device("" if card is None else str(card), **fields, processes=(process,) if lists_processes else None)


class _CutShortError(UnreadableError):
    """The row seems to lack its end, which is harmless only if it is the last."""


def _rows(lines: Lines, warn: Warn) -> Iterator[Device | None]:
    """Yield a device for each row, and None for each header."""
    header, unit, cut_short = None, "", None
    for number, line in lines:
        cells: list[str] = header.cells(line) if header else []
        if lost := values.lost_gpu(line):
            yield lost
        elif next_header := _read_header(number, line, cells):
            header, cut_short = next_header, None
            yield None
        elif header and header.is_row(cells):
            if cut_short:
                raise cut_short
            try:
                yield _read_row(header, number, line, cells, unit)
                unit = "".join(re.findall(r"(?<=\d )(?:MiB|%|W)$", cells[-1]))
            except _CutShortError as error:
                cut_short = error
    if cut_short:
        warn(InputWarning(f"the last row is cut short, and was left out ({cut_short})", partial=True))


def _read_header(number: int, line: str, cells: list[str]) -> CsvHeader | None:
    header = None if any(cell[:1].isdigit() for cell in cells) else CsvHeader.of(line)
    if header and (odd_unit := _ODD_UNIT.search(line)):
        raise UnreadableError(f"line {number}: nvidia-smi writes memory in MiB, not {odd_unit[1]}")
    return header


def _read_row(header: CsvHeader, number: int, line: str, cells: list[str], last_unit: str) -> Device:
    # A recording that was interrupted may end in the middle of a number.
    if not line.endswith("\n") and cells[-1][:1].isdigit() and not cells[-1].endswith(last_unit):
        raise _CutShortError(f"line {number}: its last value has no unit")
    try:
        return header.read(cells)
    except UnreadableError as error:
        is_whole = line.endswith("\n") and len(cells) >= len(header.names)
        raise (UnreadableError if is_whole else _CutShortError)(f"line {number}: {error}") from None


def read_csv(lines: Lines, warn: Warn) -> Iterator[Capture]:
    """Yield the captures. A device that appears a second time begins the next one."""
    capture: dict[tuple[str | None, str], Device] = {}
    unnamed = 0
    for device in _rows(lines, warn):
        if device is None or _is_next_run(device, capture):
            yield list(capture.values())
            capture = {}
        if device is None:
            continue
        if not device.card and device.processes is None:
            device = replace(device, card=f"row {len(capture)}")
            if capture and not unnamed:
                warn(InputWarning("a row without an id is taken for a GPU; delete it if it is a total", partial=True))
            _check_unnamed_rows(len(capture), unnamed, warn)
            unnamed += 1
        if (earlier := capture.get((device.node, device.card))) and earlier.processes and device.processes:
            device = replace(device, processes=earlier.processes + device.processes)
        capture[device.node, device.card] = device
        values.check_size(len(capture), len(device.processes or ()))
    yield list(capture.values())


def _is_next_run(device: Device, capture: dict[tuple[str | None, str], Device]) -> bool:
    if device.card and device.processes is None:
        return (device.node, device.card) in capture
    last = next(reversed(capture.values()), None)
    if last and last.sampled_at and device.sampled_at:
        return device.sampled_at - last.sampled_at > _ONE_RUN_SECONDS
    processes = capture.get((device.node, device.card), Device()).processes or ()
    return any(old.pid == new.pid for old in processes for new in device.processes or () if new.pid)


def _check_unnamed_rows(rows_of_this_run: int, earlier_rows: int, warn: Warn) -> None:
    problem = "no column names the GPU (index, uuid or pci.bus_id)"
    if rows_of_this_run >= _MAX_UNNAMED_GPUS:
        raise UnreadableError(f"{problem}, so its rows may be different GPUs or different times")
    if earlier_rows:
        warn(InputWarning(f"{problem}, so rows are taken for different GPUs unless their times differ", partial=True))
