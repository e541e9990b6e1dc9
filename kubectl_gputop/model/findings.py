"""What is wrong, and what was looked at."""

from enum import Enum, StrEnum

from msgspec import Struct

from kubectl_gputop.model.units import MINUTE

RULE_IDS = (
    "gpu-xid",
    "gpu-memory-error",
    "gpu-missing",
    "node-not-ready",
    "job-low-duty",
    "job-crash-loop",
    "job-finished-holding",
    "job-partial",
    "job-pending",
    "job-hung",
    "job-idle",
    "job-partly-idle",
    "job-straggler",
    "gpu-hot",
    "gpu-unclaimed",
    "metrics-missing",
)
"""In the order in which they are shown."""


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    UNKNOWN = "unknown"
    INFO = "info"


class JobRef(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    kind: str
    key: tuple[str, str]


class Finding(Struct, frozen=True):
    id: str
    severity: Severity
    note: str
    """A few words for the job table."""
    message: str
    since: float | None = None
    evidence: dict[str, object] = {}
    jobs: tuple[JobRef, ...] = ()
    pod: str | None = None
    node: str | None = None
    uuid: str | None = None
    exempted_by: str | None = None
    concerned: frozenset[str] = frozenset()
    """The names of all the pods that it is about, if more than `pod`."""


class CheckStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNKNOWN = "unknown"
    SKIPPED = "skipped"


class Check(Struct, frozen=True):
    id: str
    status: CheckStatus
    reason: str | None = None


class Verdict(Enum):
    """Each value is the exit code."""

    PASSED = 0
    FAILED = 1
    UNKNOWN = 3


class RuleOptions(Struct, frozen=True):
    """The part of the rules that the user may set."""

    idle_seconds: float = 30 * MINUTE
    idle_below_percent: float = 5
    min_gpus: int | None = None
    min_duty_percent: float | None = None
    only: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()
    fail_on: Severity = Severity.ERROR
    allow_empty: bool = False

    def wants(self, rule_id: str) -> bool:
        return rule_id not in self.skip and (not self.only or rule_id in self.only)
