"""Reports on machines outside Kubernetes."""

import socket
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import GputopError, ReportWarning
from kubectl_gputop.model.reports import Report
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.report.usage import summarize
from kubectl_gputop.threads import spawn

# After the first frame, this is how long a slow host may hold up the others.
_GRACE_SECONDS = 1.5
_STALE_SECONDS = 10


def machine_report(
    devices: Sequence[Device], source: str, context: str, warnings: Iterable[ReportWarning] = ()
) -> Report:
    now = time.time()
    oldest = min((device.sampled_at for device in devices if device.sampled_at), default=None)
    cards = (replace(one, card=f"{one.node}/{one.card}") for one in devices if one.card and one.mig_instance is None)
    return Report(
        now,
        context,
        source=source,
        sample_age_seconds=None if oldest is None else max(0, now - oldest),
        warnings=tuple(warnings),
        usage=summarize(cards),
        devices=tuple(devices),
    )


class Machines:
    """Asks all of them at once. None is this machine."""

    def __init__(self, hosts: Sequence[str | None], read: Callable[[str | None], list[Device]], source: str) -> None:
        self._hosts, self._read, self._source = hosts, read, source
        self._asked: dict[str | None, tuple[float, Future[list[Device]]]] = {}
        self._answers: dict[str | None, list[Device] | GputopError] = {}

    def report(self) -> Report:
        for host in self._hosts:
            if host not in self._asked:
                self._asked[host] = time.monotonic(), spawn(self._read, host)
        grace = _GRACE_SECONDS if self._answers else None
        wait([future for since, future in self._asked.values() if not grace or time.monotonic() - since < grace], grace)
        for host, (_, future) in list(self._asked.items()):
            if future.done():
                del self._asked[host]
                try:
                    self._answers[host] = future.result()
                except GputopError as error:
                    self._answers[host] = error
        devices = [device for host in self._hosts for device in self._rows(host)]
        context = _name(self._hosts[0]) if len(self._hosts) == 1 else pluralize(len(self._hosts), "host")
        return machine_report(devices, self._source, context, self._warnings())

    def _rows(self, host: str | None) -> list[Device]:
        answer = self._answers[host]
        if isinstance(answer, GputopError):
            return [Device(node=_name(host), error=str(answer))]
        return [replace(device, node=device.node or _name(host)) for device in answer]

    def _warnings(self) -> Iterable[ReportWarning]:
        failed = {host: answer for host, answer in self._answers.items() if isinstance(answer, GputopError)}
        if failed:
            causes = join_truncated(f"{_name(host)} ({error})" for host, error in failed.items())
            yield ReportWarning("host-failed", f"no GPUs from {causes}.")
        waits = {host: time.monotonic() - since for host, (since, _) in self._asked.items() if host not in failed}
        if late := [f"{_name(host)} ({duration(wait)})" for host, wait in waits.items() if wait > _STALE_SECONDS]:
            yield ReportWarning("host-stale", f"showing the last answer of {join_truncated(late)}.", stale=True)


def _name(host: str | None) -> str:
    return host.removeprefix("ssh://").rpartition("@")[2] if host else socket.gethostname()
