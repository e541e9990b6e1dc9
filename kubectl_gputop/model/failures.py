"""What is known about a job's failure, before anything is concluded from it."""

from enum import Enum, auto

from msgspec import Struct

from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.jobs import Instance


class Symptom(Enum):
    """What a process suffers when another one has failed."""

    TIMEOUT = auto()
    PEER_LOST = auto()
    TEARDOWN = auto()


class Clue(Struct, frozen=True, kw_only=True):
    """A log line, status, Event or XID that bears on a failure."""

    meaning: Cause | Symptom | None
    """None if it is only worth showing."""
    source: str
    text: str
    time: float
    pod: str | None = None
    process_rank: int | None = None
    waited_seconds: float = 0
    """How long the operation that timed out had run."""


class Termination(Struct, frozen=True, kw_only=True):
    """A container's run that ended in failure."""

    container: str
    reason: str
    exit_code: int
    started_at: float | None
    finished_at: float
    previous: bool
    """It comes from `lastState`."""


class PodStatus(Struct, frozen=True, kw_only=True):
    """The parts of a pod's status that tell how it failed."""

    uid: str
    terminations: tuple[Termination, ...] = ()
    disruptions: tuple[Clue, ...] = ()
    backing_off: bool = False


class Participant(Struct, frozen=True, kw_only=True):
    """A pod of the attempt that failed."""

    instance: Instance
    termination: Termination | None = None
    clues: tuple[Clue, ...] = ()
    log_read: bool = False
    """Whether the end of its log was read. Only then does the lack of a clue mean something."""

    @property
    def name(self) -> str:
        return self.instance.pod.name
