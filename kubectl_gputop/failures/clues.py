"""What is known about a job's failure, before anything is concluded from it."""

from enum import Enum, auto

from msgspec import Struct

from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.jobs import Instance
from kubectl_gputop.model.pods import Termination


class Symptom(Enum):
    """What happens to a process when another one has failed."""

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


class Attempt(Struct, frozen=True, kw_only=True):
    """The pods that ran together when a job last failed, and the interval in which that failure must lie."""

    start: float
    end: float
    participants: tuple[Participant, ...]
    clues: tuple[Clue, ...] = ()
    """Those that come from elsewhere than a pod's status and log."""
