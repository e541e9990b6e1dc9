"""What `why` and `fit` answer with."""

import shlex
from enum import StrEnum

from msgspec import Struct

from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.vitals import Progress, StackGroup, Vitals


class Cause(StrEnum):
    """The values of `cause`, which are public. A running job has the id of its first finding instead."""

    QUEUED = "queued"
    SUSPENDED = "suspended"
    QUOTA = "quota"
    GATED = "gated"
    REFUSED = "refused"
    NO_MATCHING_NODE = "no-matching-node"
    TOO_LARGE = "too-large"
    STRANDED = "stranded"
    FRAGMENTED = "fragmented"
    FULL = "full"
    SCALING = "scaling"
    UNSCHEDULABLE = "unschedulable"
    NO_SCHEDULER = "no-scheduler"
    STARTING = "starting"

    PREEMPTED = "preempted"
    EVICTED = "evicted"
    DEADLINE = "deadline"
    HARDWARE = "hardware"
    HOST_OOM = "host-oom"
    GPU_OOM = "gpu-oom"
    SHM = "shm"
    NETWORK = "network"
    PROBE = "probe"
    ERROR = "error"
    COLLECTIVE_TIMEOUT = "collective-timeout"

    NONE = "none"
    UNKNOWN = "unknown"


class Evidence(Struct, frozen=True, kw_only=True):
    """One fact that an explanation rests on. Its text may come from outside."""

    source: str
    """Such as `log`, `event`, `scheduler`, `status`, `quota`, `queue` or `xid`."""
    text: str
    pod: str | None = None
    time: float | None = None


class Blocker(Struct, frozen=True, kw_only=True):
    """An idle job whose GPUs on one node would let a waiting job start."""

    job: Job
    node: str
    gpus: int
    idle_seconds: float


def kubectl(*arguments: str) -> str:
    """Return a command for `next_steps`."""
    return shlex.join(["kubectl", *arguments])


def stacks_command(job: Job) -> str:
    return kubectl("gputop", "why", job.name, "-n", job.namespace, "--stacks")


def stacks_hint(job: Job) -> str:
    return f" `{stacks_command(job)}` shows where each rank is."


class Explanation(Struct, frozen=True, kw_only=True):
    """Why a job waits, has failed, or is not working well."""

    cause: str
    summary: str
    """One to three whole sentences, with the numbers."""
    pod: str | None = None
    node: str | None = None
    rank: int | None = None
    victims: tuple[str, ...] = ()
    """The pods that failed only because `pod` did."""
    evidence: tuple[Evidence, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    next_steps: tuple[str, ...] = ()
    """Commands for the user to run, already quoted for a shell."""
    vitals: Vitals | None = None
    progress: Progress | None = None
    stacks: tuple[StackGroup, ...] = ()
    is_worrying: bool = False
    """No rule has a finding, but the summary is no all-clear."""
