"""Asks one machine for its GPUs, or for its HTCondor pool's."""

import time
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kubectl_gputop.hosts import condor
from kubectl_gputop.hosts import processes as process_info
from kubectl_gputop.hosts.saved import read_captures
from kubectl_gputop.hosts.shell import CommandResult, Shell
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.nvidia_smi import smi_xml
from kubectl_gputop.nvidia_smi.lines import lines_of
from kubectl_gputop.nvidia_smi.values import Capture, UnreadableError, why_no_gpus


def _failure(program: str, result: CommandResult) -> GputopError:
    result.output.seek(0)
    printed = result.output.read(4096).decode(errors="replace")
    return GputopError(why_no_gpus(program, result.code, printed, result.stderr))


def _devices(program: str, captures: Iterable[Capture]) -> list[Device]:
    try:
        return [device for capture in captures for device in capture]
    except UnreadableError as error:
        raise GputopError(f"cannot read {program}'s answer: {error}") from error


def read_gpus(shell: Shell, host: str | None, processes: bool) -> list[Device]:
    facts: list[str] = []
    with shell.run(host, ["sh"] if processes else smi_xml.COMMAND, process_info.SCRIPT if processes else "") as result:

        def xml_lines() -> Iterator[tuple[int, str]]:
            for number, line in lines_of(result.output):
                if process_info.is_fact(line):
                    facts.append(line)
                else:
                    yield number, line

        # Some exit codes come with a whole answer, such as that for a corrupt infoROM.
        devices = _devices("nvidia-smi", smi_xml.read_xml(xml_lines(), lambda _: None))
        if not devices:
            raise _failure("nvidia-smi", result)
    now = time.time()  # The host's own timestamp has no zone.
    return [
        replace(device, sampled_at=now if device.uuid or device.model else None)
        for device in process_info.with_owners(devices, facts)
    ]


def read_pool(shell: Shell, host: str | None) -> list[Device]:
    with shell.run(host, condor.COMMAND) as result:
        if result.code:
            raise _failure("condor_status", result)
        if not result.output.read(4096).strip():
            return []
        result.output.seek(0)
        devices = _devices("condor_status", read_captures(result.output, lambda _: None, pool=True))
    now = time.time()
    return [replace(device, sampled_at=now) for device in devices]
