"""Finds who runs a GPU's processes, and their ranks in a distributed job."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device, Holder, Process
from kubectl_gputop.nvidia_smi.smi_xml import COMMAND


class _Launcher(NamedTuple):
    rank: str
    size: str = ""
    job: str = ""


# Launchers nest, so the innermost comes first.
_LAUNCHERS = (
    _Launcher("RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"),
    _Launcher("HOROVOD_RANK", "HOROVOD_SIZE"),
    _Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"),
    _Launcher("PMI_RANK", "PMI_SIZE", "MPD_JID"),
    _Launcher("PMI_ID"),
    _Launcher("PMIX_RANK", "", "PMIX_NAMESPACE"),
    _Launcher("SLURM_PROCID", "SLURM_NTASKS", "SLURM_JOB_ID"),
)
_VARIABLES = sorted({name for launcher in _LAUNCHERS for name in launcher if name})
RANK_VARIABLES = [launcher.rank for launcher in _LAUNCHERS]
_MARK = "@gputop"

# The host does the filtering. Newlines inside a value are replaced first, or a part of a secret could pass for a name.
SCRIPT = rf"""
export LC_ALL=C
out=$({" ".join(COMMAND)} </dev/null)
code=$?
printf '%s\n' "$out"
for pid in $(printf '%s\n' "$out" | tr '<' '\n' | sed -n 's/^pid>\([0-9][0-9]*\)$/\1/p' | sort -u); do
  [ -d /proc/$pid ] || continue
  echo "{_MARK} $pid user=$(stat -c %U /proc/$pid | sed "s/^UNKNOWN$/$(stat -c %u /proc/$pid)/")"
  printf '%s\n' "{_MARK} $pid command=$(tr '\n\r\0' '   ' </proc/$pid/cmdline | cut -c1-1000)"
  tr '\n\r\0' '  \n' </proc/$pid/environ | grep -aE '^({"|".join(_VARIABLES)})=' | sed "s/^/{_MARK} $pid /"
done 2>/dev/null
exit $code
"""


def is_fact(line: str) -> bool:
    return line.startswith(_MARK)


def with_owners(devices: Iterable[Device], lines: Iterable[str]) -> list[Device]:
    """Add users and ranks to the devices' processes, from the `lines` that the script printed about them."""
    facts: dict[str, dict[str, str]] = defaultdict(dict)
    for line in lines:
        pid, _, fact = line.removeprefix(_MARK).strip().partition(" ")
        name, _, value = fact.partition("=")
        facts[pid][name] = value
    described = []
    for device in devices:
        if device.processes:
            processes = tuple(describe(process, facts[str(process.pid)]) for process in device.processes)
            holders = tuple(
                dict.fromkeys(Holder(job=process.job_id, user=process.user) for process in processes if process.user)
            )
            device = replace(device, processes=processes, holders=holders)
        described.append(device)
    return described


def describe(process: Process, facts: dict[str, str]) -> Process:
    """Add the user, the command, and the rank that the innermost launcher gave the process."""

    def number(name: str) -> int | None:
        text = facts.get(name, "")
        return int(text) if text.isdecimal() and len(text) < 10 else None

    present = [launcher for launcher in _LAUNCHERS if number(launcher.rank) is not None]
    rank = number(present[0].rank) if present else None
    # PMIx has no size of its own, and only passes on the ranks of the launcher around it.
    sizes = (number(launcher.size) for launcher in present if launcher is present[0] or present[0].rank == "PMIX_RANK")
    # Slurm's id is the one to look up or cancel, and torchrun's is "none" unless it was given.
    ids = (facts.get(name) for name in ("SLURM_JOB_ID", *(launcher.job for launcher in _LAUNCHERS)))
    return replace(
        process,
        user=facts.get("user") or None,
        command=facts.get("command") or process.command,
        rank=rank,
        world_size=next(filter(None, sizes), None),
        job_id=next((job_id for job_id in ids if job_id and job_id != "none"), None),
    )
