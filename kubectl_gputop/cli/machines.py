"""From the flags of `host` to a source of reports."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.cli.log import Log
from kubectl_gputop.collect.machines import Machines, machine_report
from kubectl_gputop.hosts import probe, saved
from kubectl_gputop.hosts.shell import Shell, check_destination
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import ReportWarning, UsageError
from kubectl_gputop.model.reports import Report
from kubectl_gputop.nvidia_smi.lines import MAX_INPUT_BYTES, TOO_LARGE
from kubectl_gputop.nvidia_smi.values import Capture, InputWarning, UnreadableError

_MAX_WARNINGS = 5


@contextlib.contextmanager
def reports(hosts: Sequence[str], flags: dict[str, Any]) -> Iterator[Callable[[], Report]]:
    for host in hosts:
        check_destination(host)
    log = Log(flags["log"]) if flags["log"] else None
    if flags["saved"]:
        yield lambda: _read_saved(flags["saved"], hosts[0] if hosts else None, flags, log)
        return
    shell = Shell(
        flags["request_timeout"], flags["ssh_config"], flags["interval"] + 60 if flags["refresh"] and hosts else 0
    )

    def read(host: str | None) -> list[Device]:
        if flags["demo"]:
            from kubectl_gputop.demo.metrics import demo_host

            return _shown(demo_host(host), flags)
        if flags["condor"]:
            return probe.read_pool(shell, host)
        return _shown(probe.read_gpus(shell, host, flags["processes"]), flags)

    source = "demo" if flags["demo"] else "condor" if flags["condor"] else "nvidia-smi"
    machines = Machines(list(dict.fromkeys(hosts)) or [None], read, source)
    # The commands run in sessions of their own, so whatever stops us has to stop them.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield (lambda: log.record(machines.report())) if log else machines.report
    finally:
        shell.close()
        signal.signal(signal.SIGTERM, before)


def _shown(devices: Iterable[Device], flags: dict[str, Any]) -> list[Device]:
    return list(devices) if flags["processes"] else [replace(device, processes=None) for device in devices]


def _read_saved(path: str, name: str | None, flags: dict[str, Any], log: Log | None) -> Report:
    problems: dict[InputWarning, None] = {}

    def warn(problem: InputWarning) -> None:
        if len(problems) < _MAX_WARNINGS:
            problems[problem] = None

    def named(captures: Iterable[Capture]) -> Iterator[Capture]:
        for capture in captures:
            capture = [replace(one, node=one.node or name) for one in capture] if name else capture
            if log:
                log.append(capture)
            yield capture

    title = "the standard input" if path == "-" else path
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            if os.fstat(stream.fileno()).st_size > MAX_INPUT_BYTES:
                raise UnreadableError(TOO_LARGE)
            devices = saved.latest(named(saved.read_captures(stream, warn, flags["condor"])), warn)
    except (OSError, UnreadableError) as error:
        raise UsageError(f"cannot read {title}: {getattr(error, 'strerror', error)}.") from error
    warnings = [ReportWarning("input", f"{problem.message}.", partial=problem.partial) for problem in problems]
    only_processes = all(one.processes and one.memory_total_bytes is None and one.index is None for one in devices)
    return machine_report(devices if only_processes else _shown(devices, flags), "input", title, warnings)
