"""Reads saved output a line at a time, and recognises its format from its content."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from msgspec.structs import replace

from kubectl_gputop.hosts import condor
from kubectl_gputop.model.devices import Device
from kubectl_gputop.nvidia_smi import smi_csv, smi_table, smi_xml, values
from kubectl_gputop.nvidia_smi.lines import lines_of
from kubectl_gputop.nvidia_smi.values import Capture, InputWarning, Lines, UnreadableError, Warn

_PREAMBLE_LINES, _PREAMBLE_CHARACTERS = 2000, 1 << 21

_FormatReader = Callable[[Lines, Warn], Iterator[Capture]]


def _reader_of(line: str) -> _FormatReader | None:
    start = line.strip()[:20_000]
    if smi_xml.OPENING in line:
        return smi_xml.read_xml
    if re.match(r"\[\s*(\{|\]?$)", start):
        return condor.read_json
    if re.match(r"(?i)(Detected|Assigned)GPUs\s*=", start):
        return condor.read_attributes
    cells = smi_table.cells_of(start[:1000])
    if cells and (cells[0].startswith("NVIDIA-SMI") or smi_table.is_gpu_row(cells)):
        return smi_table.read_tables
    return smi_csv.read_csv if smi_csv.CsvHeader.of(start) else None


def _why_unreadable(text: str) -> str:
    if not text.strip():
        return "it is empty"
    if failure := values.failure(text):
        return f"it holds only nvidia-smi's error: {failure}"
    if "NVSMI LOG" in text:
        return "it is the text of `nvidia-smi -q`; save `nvidia-smi -q -x` instead"
    if re.search(r"\d (MiB|%|W)\b|GPU-[0-9a-f]{8}-.*,|^[\d.]+, [^,]+", text[:5000], re.MULTILINE):
        return "it has no header, so its columns are ambiguous; save it without `noheader`"
    return "it is not the table, CSV or XML of nvidia-smi, nor the output of condor_status"


def _recognise(lines: Lines) -> tuple[_FormatReader | None, list[tuple[int, str]]]:
    """Read lines until one shows the format. Return its reader, and the lines that were read."""
    preamble, size, reader = [], 0, None
    for number, line in lines:
        preamble.append((number, line))
        size += len(line)
        if (reader := _reader_of(line)) or len(preamble) > _PREAMBLE_LINES or size > _PREAMBLE_CHARACTERS:
            break
    return reader, preamble


def read_captures(stream: BinaryIO, warn: Warn, pool: bool = False) -> Iterator[Capture]:
    """Yield each capture in the stream. With `pool`, only HTCondor's output is accepted, and it may list no GPU."""
    lines = lines_of(stream)
    reader, preamble = _recognise(lines)
    text = "".join(line for _, line in preamble)
    if pool and reader not in (condor.read_json, condor.read_attributes):
        raise UnreadableError("it is not the output of condor_status" if text.strip() else "it is empty")
    if reader is None:
        if not (lost := list(filter(None, map(values.lost_gpu, text.splitlines())))):
            raise UnreadableError(_why_unreadable(text))
        yield lost
        return
    problems: list[str] = []

    def record_warning(warning: InputWarning) -> None:
        problems[:] = [warning.message]
        warn(warning)

    captures = filter(None, reader(itertools.chain(preamble, lines), record_warning))
    if first := next(captures, None):
        yield from itertools.chain([first], captures)
    elif not pool:
        raise UnreadableError(problems[0] if problems else "it lists no GPU")


def latest(captures: Iterable[Capture], warn: Warn) -> list[Device]:
    """Return each device as the last capture that has it shows it."""
    devices: dict[object, Device] = {}
    cards: dict[object, object] = {}
    last: Capture = []
    for number, capture in enumerate(captures):
        last = capture
        for device in capture:
            card = device.card, device.uuid
            if device.index is not None and cards.setdefault((device.node, device.index), card) != card:
                raise UnreadableError(f"GPU {device.index} is two different cards; does it mix several machines?")
            devices[device.node, device.key] = device
        values.check_size(len(devices) if number else 0)
    current = {(device.node, device.key) for device in last}
    if len(current) < len(devices):
        warn(InputWarning("some GPUs are not in the last capture, and show their earlier values", partial=True))
    return [
        device if key in current else replace(device, error=device.error or "not in the last capture")
        for key, device in devices.items()
    ]
