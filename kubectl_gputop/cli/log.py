"""Appends samples to the file of `--log`, whose format docs/hosts.md describes."""

import codecs
import contextlib
import io
import os
import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.render.devices import HasDevices
from kubectl_gputop.render.items import DeviceItem, device_item
from kubectl_gputop.render.records import csv_lines, item_columns

ResultT = TypeVar("ResultT", bound=HasDevices)
_START_BYTES = 1 << 12
_TAIL_BYTES = 1 << 16


# Format 1, which never changes: each column's name, and the key of the device item that fills it.
COLUMNS = {
    "time": "sampledAt",
    "node": "node",
    "index": "index",
    "migInstance": "migInstance",
    "uuid": "uuid",
    "fanPercent": "fanPercent",
    "temperatureCelsius": "temperatureCelsius",
    "powerWatts": "powerWatts",
    "memoryUsedBytes": "memoryUsedBytes",
    "memoryTotalBytes": "memoryTotalBytes",
    "dutyCyclePercent": "dutyCyclePercent",
    "holder": "holders",
}
HEADER = ",".join(COLUMNS).encode()
_TIME = re.compile(rb'"?(\d+-\d\d-\d\dT\d\d:\d\d:\d\dZ)?"?')
# Each pattern is searched for in the start of a file that has our columns, and names what was done to that file.
_REWRITES = {
    rb"t\0+i\0+m\0+e": "it is UTF-16 or UTF-32, not UTF-8",
    rb'time"?;': "its fields are separated by semicolons, not commas",
    rb'time"?\t': "its fields are separated by tabs, not commas",
    rb'"time[",]': "its header is in quotes",
    rb"holder\r(?!\n)": "its lines end in a bare carriage return",
    rb'holder"?[,;\t]+[\r\n]': "it has empty columns at the end",
    rb'[\r\n]"?time\W+node': "it has a line above the header",
}


def _why_not_a_log(start: bytes) -> str | None:
    """Return why lines cannot be added to a file that begins so. A byte-order mark and CRLF line ends do no harm."""
    header, newline, rows = start.removeprefix(codecs.BOM_UTF8).partition(b"\n")
    if header.removesuffix(b"\r") == HEADER or (not newline and HEADER.startswith(header)):
        changes = _rewritten_times(rows)
    elif start.startswith(b"PK\x03\x04"):
        return "is a spreadsheet's workbook or another ZIP file, not CSV"
    elif _has_our_columns(start):
        changes = [change for pattern, change in _REWRITES.items() if re.search(pattern, start)]
        changes = changes or ["the spelling of its header has changed"]
    else:
        return "has other columns than a gputop log"
    return f"is a gputop log that a spreadsheet or editor saved again: {'; '.join(changes)}" if changes else None


def _has_our_columns(start: bytes) -> bool:
    """Look for a line of our column names, whatever the encoding, the separators and the quotes."""
    names = HEADER.lower().split(b",")
    return any(re.findall(rb"\w+", line) == names for line in start.replace(b"\0", b"").lower().splitlines())


def _rewritten_times(rows: bytes) -> list[str]:
    for row in rows.splitlines():
        time, comma, _ = row.partition(b",")
        if comma and not _TIME.fullmatch(time):  # A crash may have torn a line before its first comma.
            return [f"its times are written like {time[:40].decode(errors='replace')}, not like 2026-01-31T12:00:00Z"]
    return []


class Log:
    """A log is a CSV file that only grows. It can be continued after a crash, and shared by several programs."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._logged: dict[object, float | None] = {}
        try:
            self._file = self._open()
            self._check_format()
        except OSError as error:
            raise UsageError(f"cannot open the log {path}: {error.strerror or error}") from error

    def _open(self) -> io.FileIO:
        return open(self._path, "a+b", buffering=0)

    def _follow_name(self) -> None:
        """Open the path again if the file has been rotated, replaced or deleted."""
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self._path), os.fstat(self._file.fileno())):
                return
        self._file.close()
        self._file = self._open()

    def _check_format(self) -> None:
        if os.fstat(self._file.fileno()).st_size:
            self._file.seek(0)
            if cause := _why_not_a_log(self._file.read(_START_BYTES)):
                raise UsageError(f"{self._path} {cause}. Nothing is added to it; name another file.")

    def record(self, result: ResultT) -> ResultT:
        """Append the samples that are new since the last result, and return the result."""
        sampled = {(device.node, device.key): device for device in result.devices if device.sampled_at}
        self.append(device for key, device in sampled.items() if self._logged.get(key) != device.sampled_at)
        self._logged |= {key: device.sampled_at for key, device in sampled.items()}
        return result

    def append(self, devices: Iterable[Device]) -> None:
        columns = item_columns(DeviceItem, [device_item(device) for device in devices])
        lines = csv_lines(zip(*(columns[key] for key in COLUMNS.values()), strict=True))
        try:
            self._follow_name()
            with self._locked():
                self._check_format()  # A spreadsheet may have saved over it since the last sample.
                unwritten = self._repair_prefix() + lines.encode(errors="replace")
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise GputopError(
                f"cannot write to the log {self._path}: {error.strerror}. Its earlier lines are kept."
            ) from error

    def _repair_prefix(self) -> bytes:
        """Return what has to come before a new line: the header, or the end of a line that a crash has torn."""
        size = os.fstat(self._file.fileno()).st_size
        if not size:
            return HEADER + b"\n"
        self._file.seek(max(0, size - _TAIL_BYTES))
        torn = self._file.read(_TAIL_BYTES).rpartition(b"\n")[2]
        if len(torn) == size and HEADER.startswith(torn):
            return HEADER[size:] + b"\n"
        return b'"' * (torn.count(b'"') % 2) + b"\n" if torn else b""

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Lock the file against another gputop that logs to it."""
        if not hasattr(os, "lockf"):
            yield
            return
        import fcntl

        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(self._file, fcntl.LOCK_UN)
