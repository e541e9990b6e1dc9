"""`host`: the GPUs of machines outside Kubernetes."""

import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.analysis.device_sums import summarize
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.jobs import Usage
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import spawn

Host = str | None
"""An ssh destination, or None for this machine."""
# After the first frame, this is how long a slow host may hold up the others.
_GRACE_SECONDS = 1.5
_STALE_SECONDS = 10


class HostList(Result, frozen=True, kw_only=True):
    devices: tuple[Device, ...] = ()
    usage: Usage = Usage()
    """The physical cards, added up."""


def host_list(devices: Sequence[Device], source: str, context: str, warnings: Iterable[ReportWarning] = ()) -> HostList:
    now = time.time()
    oldest = min((device.sampled_at for device in devices if device.sampled_at), default=None)
    age = None if oldest is None else max(0, now - oldest)
    cards = (
        replace(device, card=f"{device.node}/{device.card}")
        for device in devices
        if device.card and device.mig_instance is None
    )
    return HostList(
        header=Header(now=now, context=context, source=source, sample_age_seconds=age, warnings=tuple(warnings)),
        devices=tuple(devices),
        usage=summarize(cards),
    )


class _PendingRead(NamedTuple):
    started_at: float
    devices: Future[list[Device]]

    @property
    def age(self) -> float:
        return time.monotonic() - self.started_at


class HostPoller:
    """Reads all hosts at once. When it is asked again, a slow host keeps its last answer."""

    def __init__(self, hosts: Sequence[Host], read: Callable[[Host], list[Device]], source: str) -> None:
        self._hosts, self._read, self._source = hosts, read, source
        self._pending: dict[Host, _PendingRead] = {}
        self._answers: dict[Host, list[Device] | GputopError] = {}

    def poll(self) -> HostList:
        for host in self._hosts:
            if host not in self._pending:
                self._pending[host] = _PendingRead(time.monotonic(), spawn(self._read, host))
        grace = _GRACE_SECONDS if self._answers else None
        wait([read.devices for read in self._pending.values() if not grace or read.age < grace], grace)
        for host, read in list(self._pending.items()):
            if read.devices.done():
                del self._pending[host]
                try:
                    self._answers[host] = read.devices.result()
                except GputopError as error:
                    self._answers[host] = error
        devices = [device for host in self._hosts for device in self._devices_of(host)]
        context = _name(self._hosts[0]) if len(self._hosts) == 1 else pluralize(len(self._hosts), "host")
        return host_list(devices, self._source, context, self._warnings())

    def _devices_of(self, host: Host) -> list[Device]:
        answer = self._answers[host]
        if isinstance(answer, GputopError):
            return [Device(node=_name(host), error=str(answer))]
        return [replace(device, node=device.node or _name(host)) for device in answer]

    def _warnings(self) -> Iterator[ReportWarning]:
        failed = {host: answer for host, answer in self._answers.items() if isinstance(answer, GputopError)}
        if failed:
            causes = join_truncated(f"{_name(host)} ({error})" for host, error in failed.items())
            yield ReportWarning(WarningCode.HOST_FAILED, f"no GPUs from {causes}.")
        ages = {host: read.age for host, read in self._pending.items() if host not in failed}
        if late := [f"{_name(host)} ({duration(age)})" for host, age in ages.items() if age > _STALE_SECONDS]:
            message = f"showing the last answer of {join_truncated(late)}."
            yield ReportWarning(WarningCode.HOST_STALE, message, stale=True)


def _name(host: Host) -> str:
    return host.removeprefix("ssh://").rpartition("@")[2] if host else socket.gethostname()
