"""The facts from which a failure is diagnosed."""

from enum import Enum, auto

from msgspec import Struct

from kubectl_gputop.model.explanations import Cause, Evidence

DISRUPTIONS = (Cause.PREEMPTED, Cause.EVICTED)


class Symptom(Enum):
    """What happens to a process when another one has failed."""

    TIMEOUT = auto()
    PEER_LOST = auto()
    FABRIC = auto()
    """The network's adapter gave up on a peer. That is a fault of the network, unless the peer had died."""
    TEARDOWN = auto()


class Clue(Struct, frozen=True, kw_only=True):
    """A log line, status, Event or XID that bears on a failure."""

    meaning: Cause | Symptom | None
    """None if it is only worth showing."""
    is_certain: bool = True
    """If false, its meaning is only the likeliest one."""
    source: str
    text: str
    time: float
    pod: str | None = None
    process_rank: int | None = None
    waited_seconds: float = 0
    """How long the operation that timed out had run."""

    def as_evidence(self) -> Evidence:
        return Evidence(source=self.source, text=self.text, pod=self.pod, time=self.time or None)
