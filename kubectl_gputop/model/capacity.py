"""Nodes as the scheduler sees them, and the rules by which a pod chooses among them."""

from msgspec import Struct

from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.scheduling import Requests

POD_SLOTS = "pods"
"""The resource of which every pod takes one."""


class Taint(Struct, frozen=True):
    """An entry of a node's `spec.taints`."""

    key: str = ""
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Struct, frozen=True):
    """An entry of a pod's `spec.tolerations`."""

    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None


class Requirement(Struct, frozen=True):
    """One expression of a node selector term or of a label selector."""

    key: str
    operator: str
    values: tuple[str, ...] | None = None


class SelectorTerm(Struct, frozen=True, rename="camel"):
    """A node selector term or a label selector. All of its parts must hold."""

    match_expressions: tuple[Requirement, ...] | None = None
    match_fields: tuple[Requirement, ...] | None = None
    match_labels: dict[str, str] | None = None


class Constraints(Struct, frozen=True, kw_only=True):
    """The parts of a pod spec that rule nodes out."""

    node_name: str | None = None
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity_terms: tuple[SelectorTerm, ...] | None = None
    """The required node affinity, of which one term must hold."""


class NodeCapacity(Struct, frozen=True, kw_only=True):
    """What a node offers, and what its bound pods have left of it."""

    name: str
    allocatable: Requests
    free: Requests
    gpu_resources: tuple[str, ...] = ()
    """The allocatable resources that are GPUs or shares of them."""
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    model: str | None = None
    has_virtual_gpus: bool = False
    """HAMi or Volcano advertises each card as several slots, and decides itself which pods fit."""
    excluded: str | None = None
    """Why the command line rules the node out."""
    pods: dict[PodKey, Requests] = {}


class ClusterCapacity(Struct, frozen=True, kw_only=True):
    """All nodes of a cluster. Unless `sees_pods`, they look empty because their pods could not be read."""

    nodes: tuple[NodeCapacity, ...]
    sees_pods: bool = True
    anti_affinities: tuple[SelectorTerm, ...] = ()
    """The selectors of the pods that some bound pod refuses as neighbours."""


class EqualPods(Struct, frozen=True, kw_only=True):
    """A demand as the scheduler sees it: some equal pods, what each takes, and where they may go."""

    count: int
    requests: Requests
    """Of one pod, with its pod slot and without zeros."""
    gpu_resources: tuple[str, ...] = ()
    constraints: Constraints = Constraints()
    labels: dict[str, str] = {}
    is_template: bool = False
    is_complete: bool = True
    unmodelled: tuple[str, ...] = ()
    """Clauses that name what else the scheduler will check."""
