"""Reads where each rank of a job is, and groups the ranks that are at the same place.

It reads /proc and asks py-spy not to pause the process. Of the environment, only the ranks leave the container.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kubectl_gputop.hosts.processes import RANK_VARIABLES, describe
from kubectl_gputop.model.devices import Process
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.vitals import Frame, Rank, StackGroup
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import gather

MAX_PODS = 128
_MAX_RANKS_IN_A_POD = 32
_PARALLEL_PODS = 16
_STATES = {"R": "running", "D": "blocked in the kernel", "T": "stopped", "t": "stopped", "S": "sleeping"}
_SHELLS = {"sh", "bash", "dash", "zsh", "busybox", "sleep", "tee", "tail", "tini", "dumb-init"}

# Newlines inside a value are replaced first, or a part of a secret could pass for a variable.
LIST_SCRIPT = rf"""
for dir in /proc/[0-9]*; do
  [ "$dir" != /proc/$$ ] && exe=$(readlink $dir/exe) || continue
  echo "pid=${{dir#/proc/}}" "exe=${{exe##*/}}" "wchan=$(cat $dir/wchan)" \
    $(sed -n 's/^\(State\|PPid\):[^A-Za-z0-9]*\([A-Za-z0-9]*\).*/\1=\2/p' $dir/status) \
    $(tr '\n\r\0' '  \n' <$dir/environ | grep -E '^({"|".join(RANK_VARIABLES)}|LOCAL_RANK)=[0-9]+$')
done 2>/dev/null
exit 0
"""
DUMP_SCRIPT = r"""
command -v py-spy >/dev/null || exit 127
for pid; do
  printf '%s ' $pid
  py-spy dump --nonblocking --json --pid $pid 2>&1 | tr '\n' ' '
  echo
done
"""


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int
    short_filename: str | None = None


class _Thread(msgspec.Struct):
    frames: list[_Frame]
    os_thread_id: int | None = None
    thread_name: str | None = None


class _RankStack(NamedTuple):
    rank: Rank
    state: str
    frames: tuple[Frame, ...]


class _PodStacks(NamedTuple):
    stacks: Sequence[_RankStack] = ()
    problem: str | None = None


def read_stacks(pods: Sequence[Pod], lookups: Lookups) -> tuple[StackGroup, ...]:
    """Read the first MAX_PODS of these pods. What cannot be read leaves a warning."""
    results = gather(lambda pod: _read_pod(pod, lookups), pods[:MAX_PODS], _PARALLEL_PODS)
    problems = defaultdict(list)
    for pod, result in zip(pods, results, strict=False):
        if result.problem:
            problems[result.problem].append(pod.name)
    messages = [f"in {join_truncated(names)}, {problem}" for problem, names in problems.items()]
    messages += [f"only {MAX_PODS} of {len(pods)} pods were read."] if len(pods) > MAX_PODS else []
    messages += [] if pods else ["the job has no running pod whose stacks could be read."]
    lookups.warn(*(ReportWarning(WarningCode.EXEC_FAILED, message) for message in messages))
    return group_stacks(stack for result in results for stack in result.stacks)


def _read_pod(pod: Pod, lookups: Lookups) -> _PodStacks:
    container = next(iter(pod.gpu_request.containers), None)
    try:
        listing = lookups.execute(pod, container, ["sh", "-c", LIST_SCRIPT])
    except GputopError as error:
        denied = f"you may not get and create pods/exec in namespace {pod.namespace}, which --stacks needs."
        return _PodStacks(problem=denied if has_status(error, 403) else f"the exec failed: {error}")
    if listing.code:
        return _PodStacks(problem="no shell could be run, which --stacks needs.")
    if not (ranks := rank_processes(listing.stdout.decode(errors="replace"))[:_MAX_RANKS_IN_A_POD]):
        return _PodStacks(problem="no process has a rank or runs Python.")
    frames, problem = _dump(pod, container, [facts["pid"] for facts in ranks], lookups)
    # Processes that share a RANK have only inherited their node's.
    has_numbers = len(set(map(_rank_of, ranks))) == len(ranks)
    stacks = [
        _RankStack(
            Rank(_rank_of(facts) if has_numbers else None, pod.name, pod.node),
            _state_of(facts, frames),
            frames.get(facts["pid"], ()),
        )
        for facts in ranks
    ]
    return _PodStacks(stacks, problem)


def _rank_of(facts: dict[str, str]) -> int | None:
    return describe(Process(None), facts).rank


def rank_processes(listing: str) -> list[dict[str, str]]:
    """Pick the ranks from a container's processes. Their launchers, shells and data loaders have a RANK too."""
    processes = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in listing.splitlines()]
    programs = [facts for facts in processes if facts.get("pid", "").isdecimal() and facts.get("exe") not in _SHELLS]
    pythons = [facts for facts in programs if facts.get("exe", "").startswith("python")]
    candidates = [facts for facts in pythons if _rank_of(facts) is not None] or pythons
    candidates = candidates or [facts for facts in programs if _rank_of(facts) is not None]
    # torchrun gives each worker a LOCAL_RANK. Lightning's first rank has none, and starts the others itself.
    if any(facts.get("LOCAL_RANK") == "0" for facts in candidates):
        candidates = [facts for facts in candidates if "LOCAL_RANK" in facts]
    places = {facts["pid"]: (_rank_of(facts), facts.get("LOCAL_RANK")) for facts in candidates}
    return [facts for facts in candidates if places.get(facts.get("PPid", "")) != places[facts["pid"]]]


def _state_of(facts: dict[str, str], frames: dict[str, tuple[Frame, ...]]) -> str:
    state, where = _STATES.get(facts.get("State", ""), "unknown"), facts.get("wchan", "").strip("_0")
    is_telling = where and state != "running" and facts["pid"] not in frames
    return (
        f"{state} in {where}" if is_telling and state == "sleeping" else f"{state} ({where})" if is_telling else state
    )


def _dump(
    pod: Pod, container: str | None, pids: list[str], lookups: Lookups
) -> tuple[dict[str, tuple[Frame, ...]], str | None]:
    """Return the frames of each process that py-spy could read, and why it could not read the others."""
    try:
        result = lookups.execute(pod, container, ["sh", "-c", DUMP_SCRIPT, "sh", *pids])
    except GputopError as error:
        return {}, f"py-spy did not finish: {error}"
    if result.code == 127:
        return {}, "py-spy is missing, so only each rank's state is known. Add it to the image."
    output = result.stdout.decode(errors="replace")
    dumps = (line.partition(" ") for line in output.splitlines())
    frames = {pid: stack for pid, _, dump in dumps if (stack := tuple(_frames(pid, dump)))}
    if frames.keys() >= set(pids):
        return frames, None
    if re.search("(?i)permission denied|not permitted", output):
        return frames, "py-spy may not read the ranks. Add SYS_PTRACE to the container's securityContext.capabilities."
    return frames, "py-spy could not read some ranks. One that is busy can change under it, so try again."


def _frames(pid: str, dump: str) -> Iterator[Frame]:
    try:
        threads = msgspec.json.decode(dump[dump.find("[") :], type=list[_Thread])
    except (msgspec.MsgspecError, ValueError):
        return
    main = (thread for thread in threads if str(thread.os_thread_id) == pid or thread.thread_name == "MainThread")
    for frame in next(main, threads[-1]).frames if threads else ():
        is_library = bool(re.search(r"-packages/|/lib/python\d|^<", frame.filename))
        yield Frame(frame.name, frame.short_filename or frame.filename, frame.line, is_library)


def group_stacks(stacks: Iterable[_RankStack]) -> tuple[StackGroup, ...]:
    """Return the groups, the largest first. Beside a majority, the smallest is a suspect, as is any that cannot run."""
    by_place = defaultdict(list)
    for stack in stacks:
        # A rank that waits may sleep or poll, so only an unusual state sets it apart from an equal stack.
        is_usual = stack.frames and stack.state in ("running", "sleeping")
        by_place[stack.frames, "" if is_usual else stack.state].append(stack)
    groups = [
        StackGroup(
            ranks=tuple(sorted((stack.rank for stack in members), key=lambda rank: (rank.number or 0, rank.pod))),
            state=Counter(stack.state for stack in members).most_common(1)[0][0],
            frames=frames,
        )
        for (frames, _), members in by_place.items()
    ]
    groups.sort(key=lambda group: (-len(group.ranks), group.ranks[0].number or 0))
    # A rank whose stack could not be read differs from the others for that reason alone.
    comparable = [group for group in groups if bool(group.frames) == bool(groups[0].frames)]
    has_majority = len(comparable) > 1 and 2 * len(groups[0].ranks) > sum(len(group.ranks) for group in groups)
    smallest = len(comparable[-1].ranks) if has_majority else 0
    suspects = [group for group in comparable if len(group.ranks) == smallest]
    suspects += [group for group in groups[1:] if group.state.startswith(("blocked", "stopped"))]
    return tuple(replace(group, is_suspect=group in suspects) for group in groups)
