"""The objects that decide whether pods are admitted: ResourceQuotas, and those of Kueue, Volcano and KAI."""

from msgspec import Struct

from kubectl_gputop.model.amounts import Amounts
from kubectl_gputop.model.pods import StopReason
from kubectl_gputop.model.selectors import Requirement

KUEUE = "kueue.x-k8s.io"
VOLCANO = "scheduling.volcano.sh"
KAI = "scheduling.run.ai"
KUEUE_LABEL = f"{KUEUE}/queue-name"
QUEUE_LABELS = (KUEUE_LABEL, "kai.scheduler/queue", "volcano.sh/queue-name")

FlavorResource = tuple[str, str]


class ResourceQuota(Struct, frozen=True, kw_only=True):
    """A namespace's limits. A resource is absent from `used` until the quota controller has counted it."""

    name: str
    hard: Amounts
    used: Amounts
    scopes: tuple[Requirement, ...]


class QueueEntry(Struct, frozen=True, kw_only=True):
    """A Workload of Kueue, which mirrors a job and says whether it waits, why, and since when."""

    uid: str
    name: str
    job_uids: tuple[str, ...]
    queue: str | None
    active: bool
    has_quota: bool
    waiting: bool
    reason: str
    since: float | None
    eviction: StopReason | None


class LocalQueue(Struct, frozen=True, kw_only=True):
    """A namespace's door to one of Kueue's ClusterQueues."""

    name: str
    cluster_queue: str | None
    stopped: str | None
    """Why it admits nothing, in words that follow its name."""
    reserved: dict[FlavorResource, float]


class Allowance(Struct, frozen=True, kw_only=True):
    """A ClusterQueue's quota for one resource of one flavor."""

    nominal: float
    used: float
    borrowing_limit: float
    lending_limit: float


class ClusterQueue(Struct, frozen=True, kw_only=True):
    """One of Kueue's pools of quota."""

    name: str
    cohort: str | None
    stopped: str | None
    resource_groups: tuple[dict[str, tuple[str, ...]], ...]
    """For each group, its flavors in order of preference, with their resources."""
    allowances: dict[FlavorResource, Allowance]
    preempts: bool
    is_strict_fifo: bool
    pending: int


class Flavor(Struct, frozen=True, kw_only=True):
    """What a ResourceFlavor adds to the pods that Kueue admits with it."""

    adds_node_labels: bool
    adds_tolerations: bool


class VolcanoQueue(Struct, frozen=True, kw_only=True):
    """A queue that may hold up to its `capability`, and borrows beyond what it has `deserved`."""

    name: str
    state: str
    capability: Amounts
    deserved: Amounts
    allocated: Amounts


class PodGroup(Struct, frozen=True, kw_only=True):
    """The object by which Volcano or KAI schedules a gang."""

    uid: str
    name: str
    owner_uids: tuple[str, ...]
    queue: str | None
    phase: str
    refusals: tuple[tuple[str, str], ...]
    """The reason and the message of each verdict that it cannot be scheduled, the newest last."""
