"""Pods, and the GPUs that they ask for."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from kubectl_gputop.model.containers import Limits
from kubectl_gputop.model.demands import UNREAD, Demand
from kubectl_gputop.model.devices import PodKey

RESERVATION_NAMESPACES = frozenset({"kai-resource-reservation", "runai-reservation"})
GPU_GROUP_LABEL = "runai-gpu-group"
RANDOM_LETTER = "[bcdfghjklmnpqrstvwxz2456789]"
"""Kubernetes makes the random parts of names from these, which spell no words."""
RANDOM_SUFFIX = f"{RANDOM_LETTER}{{5}}"

START_PROBLEMS = {
    **dict.fromkeys(["ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull"], "its image cannot be pulled"),
    "InvalidImageName": "its image name is not valid",
    "CreateContainerConfigError": "its configuration is wrong, or names a Secret or ConfigMap that is missing",
    **dict.fromkeys(["CreateContainerError", "RunContainerError"], "the runtime cannot start its container"),
}
"""The reasons for which a kubelet keeps a container waiting, and what each means."""
EVICTION_CONDITIONS = ("DisruptionTarget", "TerminationTarget", "Evicted")
"""Kubernetes sets the first on a pod, and Kueue the others, on a pod and on a Workload."""


class GpuCount(Struct, frozen=True, gc=False):
    """Whole GPUs and shares of GPUs, which are never added to each other."""

    gpus: int = 0
    shares: float = 0
    known: bool = True
    """If false, the numbers are lower bounds."""
    claims: tuple[tuple[str, int, float], ...] = ()
    """The part held through DRA claims (key, GPUs, shares), which others may hold too."""

    def __bool__(self) -> bool:
        return bool(self.gpus or self.shares or not self.known)


NOTHING = GpuCount()
UNKNOWN = GpuCount(known=False)


def total(amounts: Iterable[GpuCount]) -> GpuCount:
    """Return the sum, with each DRA claim counted once."""
    gpus, shares, known = 0, 0.0, True
    claims: dict[str, tuple[str, int, float]] = {}
    for amount in amounts:
        gpus += amount.gpus
        shares += amount.shares
        known &= amount.known
        for claim in amount.claims:
            if claim[0] in claims:
                gpus -= claim[1]
                shares -= claim[2]
            claims[claim[0]] = claim
    return GpuCount(gpus, round(shares, 6), known, tuple(claims.values()))


class ClaimRef(Struct, frozen=True, gc=False):
    """A pod's reference to a DRA claim, or to the template that it is made from."""

    name: str | None
    template: str | None


class GpuRequest(Struct, frozen=True, gc=False):
    """What one pod's spec asks for, before DRA claims are looked up."""

    amount: GpuCount = NOTHING
    claims: tuple[ClaimRef, ...] = ()
    slots: int = 0
    """Units of a whole-GPU resource that go to sharing: not GPUs held, yet no longer free."""
    containers: tuple[str, ...] = ()
    cards: tuple[str, ...] = ()
    """The lower-case UUIDs of the cards that HAMi or Volcano gave the pod."""
    uncounted_resources: tuple[str, ...] = ()
    """The resources that look like GPUs, and are not known to be."""
    limits: tuple[Limits, ...] = ()
    may_use_fabric: bool = False
    """It asks for a fast network, or could reach one without asking. Only a pod with GPUs has these two."""

    def __bool__(self) -> bool:
        amount = self.amount  # This runs for every pod in every frame, so it spares a call.
        return bool(amount.gpus or amount.shares or not amount.known or self.claims)


class PodSet(Struct, frozen=True, gc=False):
    """Some equal pods, such as those in one role of a job. The term is Kueue's."""

    role: str
    count: int
    gpu_request: GpuRequest
    demand: Demand = UNREAD
    counted: bool = True
    """False for a stage that never runs together with a larger one."""
    replica_size: int = 1
    template: dict[str, Any] | None = None
    """Kept only for a manifest."""


class OwnerRef(Struct, frozen=True, gc=False):
    """The controller reference of a pod or a workload."""

    group: str
    kind: str
    name: str
    uid: str


class Termination(Struct, frozen=True, kw_only=True, gc=False):
    """A container's run that ended in failure."""

    container: str
    reason: str
    """`Error` if the runtime gives no more than the exit code."""
    message: str = ""
    """The runtime's words, if it could not start the container. Other messages may be the end of a log."""
    exit_code: int
    started_at: float | None
    finished_at: float
    """0 if the kubelet lost the container, and does not know."""
    previous: bool
    """It comes from `lastState`."""


class StopReason(Struct, frozen=True, kw_only=True, gc=False):
    """Why Kubernetes or a queue has stopped a pod or a job."""

    condition: str | None
    """The type of the condition that says so, such as `DisruptionTarget`. None for a pod's `status.reason`."""
    reason: str
    message: str
    time: float

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.reason or self.condition, self.message)))


class Pod(Struct, frozen=True, gc=False):
    """The fields of a Kubernetes pod that gputop uses."""

    namespace: str
    name: str
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    """Only those that may name an owner."""
    ignored: frozenset[str] = frozenset()
    """Finding ids named by its `gputop/ignore` annotation."""
    owner: OwnerRef | None = None
    gpu_request: GpuRequest = GpuRequest()
    demand: Demand = UNREAD
    node: str | None = None
    node_ip: str | None = None
    phase: str = "Pending"
    status: str = "Pending"
    """As `kubectl get pods` shows it."""
    reason: str | None = None
    crashing: bool = False
    """Whether a container waits to be restarted, or for one of the START_PROBLEMS."""
    backing_off: bool = False
    """Whether a container is in CrashLoopBackOff."""
    terminations: tuple[Termination, ...] = ()
    stop_reasons: tuple[StopReason, ...] = ()
    has_started: bool = False
    """Whether one of its main containers has ever run."""
    initializing: bool = False
    """Whether an init container is running."""
    terminating: bool = False
    restarts: int = 0
    completion_index: int | None = None
    metrics_port: int | None = None
    created_at: float | None = None
    unscheduled_since: float | None = None
    bound_at: float | None = None
    started_at: float | None = None
    running_since: float | None = None
    ended_at: float | None = None

    @property
    def key(self) -> PodKey:
        return self.namespace, self.name

    @property
    def gpu_groups(self) -> list[str]:
        """KAI's names for the cards that it shares. A pod with several fractions has a label for each."""
        return [value for name, value in self.labels.items() if name.partition("/")[0] == GPU_GROUP_LABEL]

    @property
    def finished(self) -> bool:
        return self.phase == "Succeeded" or self.phase == "Failed"

    @property
    def failure(self) -> str | None:
        """Why it or one of its containers last ended badly, such as `OOMKilled`, `Evicted` or `exit code 1`."""
        if self.phase == "Failed" and self.stop_reasons and self.stop_reasons[-1].reason:
            return self.stop_reasons[-1].reason
        if not self.terminations:
            return None
        first = self.terminations[0]
        return f"exit code {first.exit_code}" if first.reason == "Error" else first.reason

    @property
    def is_allocated(self) -> bool:
        """Whether the scheduler counts its resources as taken."""
        return self.node is not None and self.phase != "Succeeded" and self.phase != "Failed"
