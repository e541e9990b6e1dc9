"""`--log FILE`. Its columns are a stored format, which docs/hosts.md describes."""

import codecs
import contextlib
import os
from collections.abc import Iterable, Iterator

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.reports import Report
from kubectl_gputop.render.documents import csv_lines, device_item

_MEASURES = (
    "fanPercent",
    "temperatureCelsius",
    "powerWatts",
    "memoryUsedBytes",
    "memoryTotalBytes",
    "dutyCyclePercent",
)
_FROM_JSON = ("node", "index", "migInstance", "uuid", *_MEASURES)
HEADER = ",".join(("time", *_FROM_JSON, "holder")).encode()
_TAIL_BYTES = 1 << 16


class Log:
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

    def record(self, report: Report) -> Report:
        """Adds the samples that are new since the last report."""
        seen = {(one.node, one.key): one for one in report.devices if one.sampled_at}
        self.append(one for key, one in seen.items() if self._logged.get(key) != one.sampled_at)
        self._logged |= {key: one.sampled_at for key, one in seen.items()}
        return report

    def append(self, devices: Iterable[Device]) -> None:
        items = ((device_item(device), ";".join(map(str, device.holders))) for device in devices)
        lines = csv_lines([item["sampledAt"], *(item[key] for key in _FROM_JSON), holder] for item, holder in items)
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
        """What has to come before a new line: the header, or the end of a line that a crash has torn."""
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
        """Against another gputop that logs to the same file."""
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
