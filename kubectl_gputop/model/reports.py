"""The question that a command asks, and its answer."""

from collections.abc import Iterable
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import ReportWarning
from kubectl_gputop.model.findings import Check, Finding, RuleOptions, Severity, Verdict
from kubectl_gputop.model.jobs import Job, RemovedJob, Usage
from kubectl_gputop.model.nodes import ModelTotal, Node
from kubectl_gputop.model.pods import NOTHING, GpuCount
from kubectl_gputop.model.selectors import Selector


class Purpose(Enum):
    VIEW = auto()
    CHECK = auto()
    IDLE = auto()


class Step(Struct, frozen=True):
    """One of doctor's probes. `ok` is None for a step that was not reached."""

    step: str
    ok: bool | None
    detail: str
    fix: str | None = None


class Question(Struct, frozen=True):
    namespace: str | None = None
    """None for the whole cluster."""
    job_name: str | None = None
    kind: str | None = None
    instance: str | None = None
    selector: Selector = Selector()
    everything: bool = False
    sort_by: str = "gpus"
    node_names: tuple[str, ...] = ()
    node_selector: Selector = Selector()
    hardware: bool = False
    """Nodes and their devices are part of the answer."""
    temperatures: bool = False
    power: bool = True
    """If false, power is not shown, and only the hang rule may need some."""
    criteria: RuleOptions | None = None
    """None when no findings are wanted."""
    purpose: Purpose = Purpose.VIEW
    since_seconds: float | None = None


class Report(Struct, frozen=True):
    now: float
    context: str = ""
    namespace: str | None = None
    source: str = "none"
    sample_age_seconds: float | None = None
    warnings: tuple[ReportWarning, ...] = ()
    jobs: tuple[Job, ...] = ()
    requested: GpuCount = NOTHING
    allocated: GpuCount = NOTHING
    usage: Usage = Usage()
    nodes: tuple[Node, ...] = ()
    models: tuple[ModelTotal, ...] = ()
    devices: tuple[Device, ...] = ()
    findings: tuple[Finding, ...] = ()
    checks: tuple[Check, ...] = ()
    verdict: Verdict = Verdict.UNKNOWN
    failing: tuple[Severity, ...] = ()
    doubts: tuple[str, ...] = ()
    """Why `check` or `idle` could not see everything."""
    steps: tuple[Step, ...] = ()
    departed: tuple[RemovedJob, ...] = ()
    unknown_jobs: tuple[Job, ...] = ()
    """Jobs that hold GPUs, with too few samples to say whether those are idle."""

    def kept_until(self, now: float, warnings: Iterable[ReportWarning]) -> "Report":
        """The same answer at a later time, when its samples are that much older."""
        age = self.sample_age_seconds and self.sample_age_seconds + now - self.now
        return replace(self, now=now, sample_age_seconds=age, warnings=tuple(warnings))

    @property
    def header(self) -> "Report":
        """A report stands in for its own header, until each command has a result type."""
        return self

    @property
    def complete(self) -> bool:
        return not any(warning.partial for warning in self.warnings)

    @property
    def stale(self) -> bool:
        return any(warning.stale for warning in self.warnings)
