"""What is wrong, and what was looked at."""

from enum import Enum, StrEnum

from msgspec import Struct

NODES_UNREAD = "the nodes could not be read"
BRIEF_CHARACTERS = 27
"""A job table of 100 columns has this much room for its NOTE."""


class Severity(StrEnum):
    """How much a finding matters. `unknown` marks a blind spot, and `info` never fails a check."""

    ERROR = "error"
    WARNING = "warning"
    UNKNOWN = "unknown"
    INFO = "info"


class JobRef(Struct, frozen=True, gc=False):
    """A job that a finding concerns."""

    namespace: str
    name: str
    kind: str
    key: tuple[str, str]
    owner: str | None = None
    gpus: int = 0
    """Those that it holds, or else those that it asks for."""


class Finding(Struct, frozen=True, kw_only=True):
    """Something that a rule found wrong with a job, a GPU or a node."""

    id: str
    severity: Severity
    note: str
    """A few words for the job table."""
    brief: str | None = None
    """Fewer words, where `note` quotes a message."""
    pod_note: str | None = None
    """What sets `pod` apart from the job's other pods. Empty if nothing does."""
    message: str
    since: float | None = None
    evidence: dict[str, object] = {}
    jobs: tuple[JobRef, ...] = ()
    pod: str | None = None
    node: str | None = None
    uuid: str | None = None
    card: str | None = None
    """The `Device.card` of the GPU that it is about. Unlike the UUID, every GPU has one."""
    breaks_card: bool = False
    """The GPU is unfit for work, even if the finding is exempted. Without `card`, so is each that has no sample."""
    about_job: bool = False
    """The job is at fault, and not the node that the finding may name."""
    exempted_by: str | None = None
    concerned: frozenset[str] = frozenset()
    """The names of all the pods that it is about, if more than `pod`."""
    context: str | None = None

    @property
    def short_note(self) -> str:
        """The note, for a row that already names the node."""
        return self.note.removesuffix(f" on {self.node}").removeprefix(f"{self.node} ")

    @property
    def headline(self) -> str:
        """The longest form of the note that fits a terminal's table."""
        fitting = (form for form in (self.note, self.short_note) if len(form) <= BRIEF_CHARACTERS)
        return self.brief or next(fitting, self.short_note.partition(": ")[0])


class CheckStatus(StrEnum):
    """How one rule fared over all of its subjects."""

    PASSED = "passed"
    FAILED = "failed"
    UNKNOWN = "unknown"
    SKIPPED = "skipped"


class Check(Struct, frozen=True):
    """One rule's line in the result of `check`."""

    id: str
    status: CheckStatus
    reason: str | None = None
    judged: int = 0
    """The subjects that were found fine or faulty."""
    not_judged: int = 0
    """The subjects that the rule does not apply to, or could not see."""


class Verdict(Enum):
    """The answer of `check`. Each value is the exit code."""

    PASSED = 0
    FAILED = 1
    UNKNOWN = 3
