"""Asks one machine for its GPUs, or for its HTCondor pool's."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from kubectl_gputop.hosts import condor
from kubectl_gputop.hosts import processes as process_info
from kubectl_gputop.hosts.saved import read_captures
from kubectl_gputop.hosts.shell import Done, Shell
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.nvidia_smi import smi_xml
from kubectl_gputop.nvidia_smi.lines import lines_of
from kubectl_gputop.nvidia_smi.values import UnreadableError, why_no_gpus


def _failed(program: str, done: Done) -> GputopError:
    done.output.seek(0)
    return GputopError(why_no_gpus(program, done.code, done.output.read(4096).decode(errors="replace"), done.stderr))


def read_gpus(shell: Shell, host: str | None, processes: bool) -> list[Device]:
    facts: list[str] = []
    with shell.run(host, ["sh"] if processes else smi_xml.COMMAND, process_info.SCRIPT if processes else "") as done:

        def xml_lines() -> Iterator[tuple[int, str]]:
            for number, line in lines_of(done.output):
                if process_info.is_fact(line):
                    facts.append(line)
                else:
                    yield number, line

        try:  # Some exit codes come with a whole answer, such as that for a corrupt infoROM.
            devices = [one for capture in smi_xml.read_xml(xml_lines(), lambda _: None) for one in capture]
        except UnreadableError as error:
            raise GputopError(f"cannot read nvidia-smi's answer: {error}") from error
        if not devices:
            raise _failed("nvidia-smi", done)
    now = time.time()  # The host's own timestamp has no zone.
    return [
        replace(one, sampled_at=now if one.uuid or one.model else None)
        for one in process_info.with_owners(devices, facts)
    ]


def read_pool(shell: Shell, host: str | None) -> list[Device]:
    with shell.run(host, condor.COMMAND) as done:
        if done.code:
            raise _failed("condor_status", done)
        if not done.output.read(4096).strip():
            return []
        done.output.seek(0)
        try:
            devices = [one for capture in read_captures(done.output, lambda _: None, pool=True) for one in capture]
        except UnreadableError as error:
            raise GputopError(f"cannot read condor_status's answer: {error}") from error
    now = time.time()
    return [replace(device, sampled_at=now) for device in devices]
