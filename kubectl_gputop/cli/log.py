"""This module appends samples to the file of `--log`, whose format docs/hosts.md describes."""

import codecs
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator

from kubectl_gputop.commands.device import DeviceList
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.render.items import DeviceItem, device_item
from kubectl_gputop.render.records import csv_lines, item_columns

# This is format 1, which never changes: each column's name, and the key of the device item that fills it.
_COLUMNS = {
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
HEADER = ",".join(_COLUMNS).encode()
_TAIL_BYTES = 1 << 16


class Log:
    """A log is a CSV file that only grows. It can be continued after a crash, and shared by several programs."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._logged: dict[object, float | None] = {}
        try:
            self._file = open(path, "a+b", buffering=0)  # noqa: SIM115 It is open until the program ends.
            if os.fstat(self._file.fileno()).st_size:
                self._check_header()
        except OSError as error:
            raise UsageError(f"cannot open the log {path}: {error.strerror or error}") from error

    def _check_header(self) -> None:
        self._file.seek(0)
        first, newline, _ = self._file.read(len(HEADER) + 8).removeprefix(codecs.BOM_UTF8).partition(b"\n")
        if first.removesuffix(b"\r") != HEADER and (newline or not HEADER.startswith(first)):
            raise UsageError(
                f"{self._path} has other columns than a gputop log, so nothing is added. Name another file."
            )

    def record(self, result: DeviceList) -> DeviceList:
        """Append the samples that are new since the last result, and return the result."""
        sampled = {(device.node, device.key): device for device in result.devices if device.sampled_at}
        self.append(device for key, device in sampled.items() if self._logged.get(key) != device.sampled_at)
        self._logged |= {key: device.sampled_at for key, device in sampled.items()}
        return result

    def append(self, devices: Iterable[Device]) -> None:
        columns = item_columns(DeviceItem, [device_item(device) for device in devices])
        lines = csv_lines(zip(*(columns[key] for key in _COLUMNS.values()), strict=True))
        try:
            with self._locked():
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


def open_log(path: str | None) -> Callable[[DeviceList], DeviceList]:
    """Return a function that logs a result and passes it on. Without a path, it only passes it on."""
    return Log(path).record if path else lambda result: result
