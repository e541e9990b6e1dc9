"""What a pod asks of the scheduler and of admission."""

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.amounts import Amounts
from kubectl_gputop.model.selectors import Selector

POD_SLOTS = "pods"
"""The resource of which every pod takes one."""


class Taint(Struct, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Struct, frozen=True):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None


class NodeTerm(Struct, frozen=True):
    """One term of a required node affinity. The only field that it can select is `metadata.name`."""

    labels: Selector
    fields: Selector


class Demand(Struct, frozen=True, kw_only=True):
    """What one pod needs, and where it may go. A pod that has a node has only the first four fields."""

    requests: Amounts = {}
    node_requests: Amounts = {}
    """What it takes from a node: its pod slot, and the requests that the nodes count."""
    anti_affinity: tuple[Selector, ...] = ()
    priority: int = 0

    limits: Amounts = {}
    gpu_resources: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    node_name: str | None = None
    node_selector: dict[str, str] = {}
    node_affinity: tuple[NodeTerm, ...] | None = None
    """One of the terms must hold. None if it requires no affinity."""
    tolerations: tuple[Toleration, ...] = ()
    excluded_nodes: dict[str, str] = {}
    """The nodes that the command line rules out, each with the reason."""

    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[str, ...] = ()
    pod_groups: tuple[str, ...] = ()
    priority_class: str | None = None
    quota_scopes: frozenset[str] = frozenset()
    """The scopes of a ResourceQuota that it is in, apart from PriorityClass."""
    unset: frozenset[str] = frozenset()
    """The requests and limits of CPU and memory that some container lacks, spelled as in `limits.cpu`."""

    is_template: bool = False
    """A template lacks what admission adds to a pod, and no quota has been charged for it yet."""
    is_admitted: bool = False
    """A template that has been through a dry run lacks nothing."""
    is_complete: bool = True
    """False if the kind's operator builds the pod, so that only its GPUs are known."""
    unmodelled: tuple[str, ...] = ()
    """Clauses that name what else the scheduler will check."""

    def as_incomplete(self) -> "Demand":
        clause = "the operator builds the pods, so they may ask for more than the manifest shows"
        return replace(self, is_complete=False, unmodelled=(*self.unmodelled, clause))


UNREAD = Demand(unmodelled=("the spec of its pods was not read",))
"""Demands are read only for a snapshot `with_scheduling`."""
