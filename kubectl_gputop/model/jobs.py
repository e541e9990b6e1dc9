"""Jobs and their instances."""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from msgspec import Struct

from kubectl_gputop.model.containers import HostUse
from kubectl_gputop.model.control_plane_messages import short_cause
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.pods import NOTHING, GpuCount, Pod, PodSet, StopReason
from kubectl_gputop.model.queues import QueueEntry
from kubectl_gputop.model.units import duration


class Status(StrEnum):
    """A job's state, in the order in which it is decided."""

    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    SUSPENDED = "Suspended"
    PENDING = "Pending"
    PARTIAL = "Partial"
    RUNNING = "Running"
    DELETED = "Deleted"
    """Only Prometheus remembers it."""


FINISHED = frozenset({Status.SUCCEEDED, Status.FAILED, Status.DELETED})
JobKey = tuple[str, str]
Focus = JobKey | str
"""The job, or the name of the node, whose recent history the live screen plots."""


class GroupKind(Struct, frozen=True, gc=False):
    """A kind of Kubernetes object, with the other names by which kubectl knows it."""

    group: str
    kind: str
    plural: str = ""
    short: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind.lower()}.{self.group}".rstrip(".")

    def matches(self, spelling: str) -> bool:
        """Tell whether kubectl would take `jobs`, `job.batch` or `jobs.v1.batch` for this kind."""
        name, _, qualifier = spelling.lower().partition(".")
        if name not in (self.kind.lower(), self.plural or f"{self.kind.lower()}s", *self.short):
            return False
        version, _, after_version = qualifier.partition(".")
        versioned = version[:1] == "v" and version[1:2].isdigit()
        return qualifier in ("", self.group) or (versioned and after_version == self.group)


POD = GroupKind("", "Pod", "pods", ("po",))


class Usage(Struct, frozen=True, gc=False):
    """The mean duty and the summed memory and power of several devices."""

    duty_percent: float | None = None
    recent_duty_percent: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    power_watts: float | None = None
    reporting: int = 0
    expected: int = 0

    @property
    def memory_percent(self) -> float | None:
        if self.memory_used_bytes is None or not self.memory_total_bytes:
            return None
        return 100 * self.memory_used_bytes / self.memory_total_bytes


class Period(Struct, frozen=True, kw_only=True):
    """What an instance, a job or a node did over a period."""

    seconds: float
    start: float = 0
    end: float = 0
    duty_percent: tuple[float | None, ...] = ()
    """Evenly spaced from `start` to `end`, the part of the period in which the job ran."""
    slowest_duty_percent: tuple[float | None, ...] = ()
    """At each time, that of the device with the lowest. Empty if there is only one."""
    memory_used_bytes: tuple[float | None, ...] = ()
    memory_total_bytes: int | None = None
    rated_watts: float | None = None
    power_watts: tuple[float | None, ...] = ()
    """Like `mean_power_watts`, it is the mean of the GPUs and not their sum."""
    mean_duty_percent: float | None = None
    mean_tensor_percent: float | None = None
    peak_memory_used_bytes: int | None = None
    gpu_hours: float | None = None
    held_seconds: float = 0
    coverage_percent: float | None = None
    sampled_percent: float | None = None
    """The part of the time held that has samples. `coverage_percent` is a part of the whole period."""
    mean_power_watts: float | None = None
    energy_kwh: float | None = None
    """Of the time that has samples."""


class Idleness(Struct, frozen=True, kw_only=True):
    gpus: int
    shares: int
    seconds: float
    gpu_hours: float
    at_least: bool
    """The samples end before the idleness does."""
    memory_used_bytes: int | None
    model: str | None = None

    @property
    def length(self) -> str:
        """Such as `43m`, or `>2h` for a lower bound."""
        return (">" if self.at_least else "") + duration(self.seconds)


class Restarts(Struct, frozen=True, gc=False):
    """How often a job has started again between two times, the last of which is that of the last restart."""

    count: int
    since: float
    last_at: float


class Instance(Struct, frozen=True, gc=False):
    """One pod of a job, with its place in the job and its devices."""

    pod: Pod
    role: str | None = None
    rank: int | None = None
    process_ranks: tuple[int, int] | None = None
    requested: GpuCount = NOTHING
    allocated: GpuCount = NOTHING
    devices: tuple[Device, ...] = ()
    usage: Usage = Usage()
    history: Period | None = None
    host: HostUse = HostUse()


class Job(Struct, frozen=True, kw_only=True):
    """The top controller of pods that ask for GPUs, or such a pod without a controller."""

    namespace: str
    name: str
    kind: GroupKind
    uid: str | None = None
    labels: dict[str, str] = {}
    owner: str | None = None
    """The person who says that they submitted it."""
    owner_key: str | None = None
    ignored: frozenset[str] = frozenset()
    wraps: tuple[tuple[GroupKind, str], ...] = ()
    status: Status = Status.PENDING
    reason: str | None = None
    stop_reasons: tuple[StopReason, ...] = ()
    queue: str | None = None
    queued: bool = False
    is_hopeless: bool = False
    """Its queue can never admit it as things are, for the `reason`."""
    queue_entry: QueueEntry | None = None
    replacements: Restarts | None = None
    """How often its controller has replaced its pods after a failure."""
    created_at: float | None = None
    waiting_since: float | None = None
    finished_at: float | None = None
    uses_gpus: bool = True
    training: bool = False
    requested: GpuCount = NOTHING
    allocated: GpuCount = NOTHING
    pod_sets: tuple[PodSet, ...] | None = None
    """The pods that its spec asks for, or None if the spec does not tell."""
    chief: Pod | None = None
    instances: tuple[Instance, ...] = ()
    usage: Usage = Usage()
    findings: tuple[Finding, ...] = ()
    history: Period | None = None
    idleness: Idleness | None = None
    context: str | None = None
    """Set only in an answer for several clusters."""

    @property
    def key(self) -> JobKey:
        return self.namespace, self.uid or self.full_name

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def full_name(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def began_at(self) -> float:
        """A pod that ended before this time was of an earlier job of the same name."""
        starts = (instance.pod.started_at for instance in self.instances)
        return min(filter(None, (self.created_at, *starts)), default=0)

    def name_among(self, jobs: Iterable["Job"]) -> str:
        """Return what a user has to type for it, which is its name unless another job has that too."""
        return self.full_name if sum(job.path == self.path for job in jobs) > 1 else self.name

    def allocated_pods(self) -> Iterator[Pod]:
        return (instance.pod for instance in self.instances if instance.allocated)

    def unscheduled_pods(self) -> list[Pod]:
        pods = (instance.pod for instance in self.instances)
        return [pod for pod in pods if pod.node is None and not pod.finished and not pod.terminating]

    @property
    def awaits_nodes(self) -> bool:
        """Whether it lacks nodes for some pods, and no queue, gate or suspension is known to hold those back."""
        if self.finished or self.queued or self.status is Status.SUSPENDED:
            return False
        return self.status is not Status.RUNNING or bool(self.unscheduled_pods())

    @property
    def short_reason(self) -> str | None:
        """Its `reason` in a few words, for a table."""
        if self.queued:
            return (
                "can never be admitted" if self.is_hopeless else f"queued in {self.queue}" if self.queue else "queued"
            )
        pod = next((pod for pod in self.unscheduled_pods() if pod.reason), None)
        cause = short_cause(self.reason or "", pod.gpu_request.amount.gpus if pod else 0)
        return cause or (self.reason and self.reason.partition(": ")[0])

    def devices(self) -> Iterator[Device]:
        return (device for instance in self.instances for device in instance.devices)


class RemovedJob(Struct, frozen=True):
    """A job that a live view listed until it finished or was deleted."""

    job: Job
    at: float
    deleted: bool

    @property
    def status(self) -> str:
        return "Deleted" if self.deleted else self.job.status.value
