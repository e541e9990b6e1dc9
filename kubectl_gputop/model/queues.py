"""The objects that decide whether pods are admitted: Kubernetes' own, and those of Kueue, Volcano and KAI."""

import math

from msgspec import Struct

from kubectl_gputop.model.amounts import Amounts
from kubectl_gputop.model.demands import Taint, Toleration
from kubectl_gputop.model.pods import StopReason
from kubectl_gputop.model.selectors import Requirement, Selector

KUEUE = "kueue.x-k8s.io"
VOLCANO = "scheduling.volcano.sh"
KAI = "scheduling.run.ai"
KUEUE_LABEL = f"{KUEUE}/queue-name"
KUEUE_PRIORITY_LABEL = f"{KUEUE}/priority-class"
KAI_LABEL = "kai.scheduler/queue"
QUEUE_LABELS = (KUEUE_LABEL, KAI_LABEL, "volcano.sh/queue-name")

FlavorResource = tuple[str, str]


class ResourceQuota(Struct, frozen=True, kw_only=True):
    """A namespace's limits. A resource is absent from `used` until the quota controller has counted it."""

    name: str
    hard: Amounts
    used: Amounts
    scopes: tuple[Requirement, ...]


class LimitRange(Struct, frozen=True, kw_only=True):
    """One entry of a LimitRange: the defaults and bounds of each container, or the bounds of a whole pod."""

    name: str
    is_for_pod: bool
    default_limits: Amounts
    default_requests: Amounts
    minimum: Amounts
    maximum: Amounts
    max_ratio: Amounts


class PriorityClass(Struct, frozen=True, kw_only=True):
    """A PriorityClass of Kubernetes, or a WorkloadPriorityClass of Kueue."""

    name: str
    uid: str = ""
    value: int = 0
    is_default: bool = False
    preempts: bool = True


class QueueEntry(Struct, frozen=True, kw_only=True):
    """A Workload of Kueue, which mirrors a job and says whether it waits, why, and since when."""

    uid: str
    namespace: str
    name: str
    job_name: str
    job_uids: tuple[str, ...]
    queue: str | None
    priority: int
    created_at: float
    active: bool
    has_quota: bool
    waiting: bool
    verdict: str | None
    """Kueue's words on why it waits. None if Kueue has not looked at it."""
    is_hopeless: bool
    """By those words, no end of other jobs would let it in."""
    since: float | None
    eviction: StopReason | None
    requeue_at: float | None
    cluster_queue: str | None
    usage: dict[FlavorResource, float]
    """The quota that it holds in `cluster_queue`."""

    @property
    def reason(self) -> str:
        return self.verdict or "not admitted yet"

    @property
    def deactivation(self) -> StopReason | None:
        """Why Kueue itself has deactivated it for good. A person who does so gives no reason."""
        is_by_kueue = not self.active and self.eviction and " due to " in self.eviction.message
        return self.eviction if is_by_kueue else None

    @property
    def is_in_line(self) -> bool:
        return self.waiting and self.active and not self.has_quota

    @property
    def order(self) -> tuple[int, float]:
        return -self.priority, self.created_at


class LocalQueue(Struct, frozen=True, kw_only=True):
    """A namespace's door to one of Kueue's ClusterQueues."""

    name: str
    cluster_queue: str | None
    stopped: str | None
    """Why it admits nothing, in words that follow its name."""
    reserved: dict[FlavorResource, float]


class Allowance(Struct, frozen=True, kw_only=True):
    """A ClusterQueue's or a cohort's quota for one resource of one flavor."""

    nominal: float = 0
    borrowing_limit: float = math.inf
    lending_limit: float = math.inf


class Cohort(Struct, frozen=True, kw_only=True):
    """Queues that borrow from each other. It needs an object only to have a parent or quota of its own."""

    name: str
    parent: str | None = None
    allowances: dict[FlavorResource, Allowance] = {}


class ResourceGroup(Struct, frozen=True, kw_only=True):
    """Resources that a pod gets from one flavor, with the flavors in order of preference."""

    resources: tuple[str, ...]
    flavors: tuple[str, ...]


class ClusterQueue(Cohort, frozen=True, kw_only=True):
    """One of Kueue's pools of quota, and a leaf in a tree of cohorts."""

    stopped: str | None
    namespace_selector: Selector | None
    """None admits no namespace."""
    resource_groups: tuple[ResourceGroup, ...]
    reserved: dict[FlavorResource, float]
    admission_checks: dict[str, tuple[str, ...]]
    """Each with the flavors that it is for, or with none if it is for all."""
    preempts_own: str
    reclaims: str
    """These two are Kueue's policies, such as `Never`, `LowerPriority` or `Any`."""
    preempts_to_borrow: bool
    shares_fairly: bool
    avoids_borrowing: bool
    avoids_preemption: bool
    """These two say whether it tries its other flavors first."""
    is_strict_fifo: bool
    pending: int
    unmodelled: tuple[str, ...]
    """The fields of its spec that we do not know."""


class Flavor(Struct, frozen=True, kw_only=True):
    """A ResourceFlavor: the nodes that some quota stands for."""

    name: str
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str | None = None


class KaiQueue(Struct, frozen=True, kw_only=True):
    """A queue that is owed its `quota`, and may hold up to its `limit`. A resource that is absent is unlimited."""

    name: str
    parent: str | None
    quota: Amounts
    limit: Amounts
    allocated: Amounts


class VolcanoQueue(Struct, frozen=True, kw_only=True):
    """A queue that may hold up to its `capability`, and borrows beyond what it has `deserved`."""

    name: str
    parent: str | None
    state: str
    has_node_affinity: bool
    guarantee: Amounts
    capability: Amounts
    deserved: Amounts
    allocated: Amounts


class PodGroup(Struct, frozen=True, kw_only=True):
    """The object by which Volcano or KAI schedules a gang."""

    api_group: str
    uid: str
    name: str
    owner_uids: tuple[str, ...]
    queue: str | None
    phase: str
    refusals: tuple[tuple[str, str], ...]
    """The reason and the message of each verdict that it cannot be scheduled, the newest last."""
