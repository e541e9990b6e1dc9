"""`host`: reads saved output, HTCondor, or nvidia-smi here or over SSH."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator

import click
from msgspec.structs import replace

from kubectl_gputop.cli import flags, process
from kubectl_gputop.cli.log import Log
from kubectl_gputop.cli.options import Options, pass_options
from kubectl_gputop.cli.output import Printer
from kubectl_gputop.cli.terminal import start_logging
from kubectl_gputop.commands.host import HostList, HostPoller, host_list
from kubectl_gputop.hosts import probe, saved
from kubectl_gputop.hosts.shell import Shell, check_destination
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.nvidia_smi.lines import MAX_INPUT_BYTES, TOO_LARGE
from kubectl_gputop.nvidia_smi.values import Capture, InputWarning, UnreadableError
from kubectl_gputop.render.hosts import HOSTS

_MAX_WARNINGS = 5


class HostOptions(Options, frozen=True, kw_only=True):
    hosts: tuple[str, ...]
    input_path: str | None
    condor: bool
    processes: bool
    ssh_config: str | None
    log: str | None

    def validate(self) -> None:
        if self.condor and self.processes:
            raise UsageError("HTCondor's ads list no processes; drop --processes or --condor")
        if self.input_path and (self.refresh or len(self.hosts) > 1):
            raise UsageError("--input is read once, and is of one machine: it takes no --refresh and at most one HOST")


@click.command(cls=flags.Command)
@click.argument("hosts", metavar="[[USER@]HOST]...", nargs=-1)
@click.option("--input", "input_path", metavar="FILE", help="Read saved output, or - for stdin. One HOST may name it.")
@click.option("--condor", is_flag=True, help="The GPUs of an HTCondor pool, from condor_status here or on HOST.")
@click.option("--processes", is_flag=True, help="Also each GPU's processes, with user and rank.")
@click.option("--ssh-config", metavar="FILE", type=click.Path(exists=True, dir_okay=False), help="In place of yours.")
@flags.log
@flags.output(*flags.FORMATS, "pci-map")
@flags.refresh
@pass_options(HostOptions)
def host(options: HostOptions) -> int:
    """GPUs outside Kubernetes: here, over SSH, or in saved output.

    \b
    Examples:
      kubectl gputop host --processes
      kubectl gputop host gpu1 alice@gpu2 --refresh --log gpus.csv
      kubectl gputop host --condor submit1 -o pci-map
      nvidia-smi | kubectl gputop host --input -
    """
    start_logging(options)
    printer = Printer(HOSTS, options)
    with _reader(options) as read:
        if options.refresh:
            printer.follow(lambda focus: read())
            return 0
        result = printer.once(read)
    return 3 if any(warning.code is WarningCode.HOST_FAILED for warning in result.header.warnings) else 0


@contextlib.contextmanager
def _reader(options: HostOptions) -> Iterator[Callable[[], HostList]]:
    """Yield a function that reads the devices. Leaving the block stops every command that it started."""
    hosts = options.hosts
    for host in hosts:
        check_destination(host)
    log = Log(options.log) if options.log else None
    if path := options.input_path:
        yield lambda: _read_saved(path, hosts[0] if hosts else None, options, log)
        return
    shell = Shell(
        options.request_timeout, options.ssh_config, options.interval + 60 if options.refresh and hosts else 0
    )

    def read(host: str | None) -> list[Device]:
        if options.demo:
            from kubectl_gputop.demo.metrics import demo_host

            return _with_or_without_processes(demo_host(host), options)
        if options.condor:
            return probe.read_pool(shell, host)
        return _with_or_without_processes(probe.read_gpus(shell, host, options.processes), options)

    program = "condor" if options.condor else "nvidia-smi"
    poller = HostPoller(list(dict.fromkeys(hosts)) or [None], read, "demo" if options.demo else program)
    # The commands run in sessions of their own, so whatever stops us has to stop them.
    with process.on_stop(process.interrupt), contextlib.closing(shell):
        yield (lambda: log.record(poller.poll())) if log else poller.poll


def _with_or_without_processes(devices: Iterable[Device], options: HostOptions) -> list[Device]:
    return list(devices) if options.processes else [replace(device, processes=None) for device in devices]


def _read_saved(path: str, name: str | None, options: HostOptions, log: Log | None) -> HostList:
    problems: dict[InputWarning, None] = {}

    def warn(problem: InputWarning) -> None:
        if len(problems) < _MAX_WARNINGS:
            problems[problem] = None

    def named(captures: Iterable[Capture]) -> Iterator[Capture]:
        for capture in captures:
            capture = [replace(device, node=device.node or name) for device in capture] if name else capture
            if log:
                log.append(capture)
            yield capture

    title = "the standard input" if path == "-" else path
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            if os.fstat(stream.fileno()).st_size > MAX_INPUT_BYTES:
                raise UnreadableError(TOO_LARGE)
            devices = saved.latest(named(saved.read_captures(stream, warn, options.condor)), warn)
    except (OSError, UnreadableError) as error:
        raise UsageError(f"cannot read {title}: {getattr(error, 'strerror', error)}.") from error
    warnings = [
        ReportWarning(WarningCode.INPUT, f"{problem.message}.", partial=problem.partial) for problem in problems
    ]
    only_processes = all(
        device.processes and device.memory_total_bytes is None and device.index is None for device in devices
    )
    return host_list(
        devices if only_processes else _with_or_without_processes(devices, options), "input", title, warnings
    )
