"""Nodes that have, or should have, GPUs."""

from msgspec import Struct

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.jobs import Usage
from kubectl_gputop.model.pods import NOTHING, GpuCount


class Node(Struct, frozen=True, kw_only=True):
    """A node with its GPU capacity, what its pods hold, and its devices."""

    name: str
    uid: str = ""
    labels: dict[str, str] = {}
    ignored: frozenset[str] = frozenset()
    status: str = "Ready"
    status_since: float | None = None
    schedulable: bool = True
    taints: tuple[str, ...] = ()
    leaving: bool = False
    joined_at: float | None = None
    aliases: tuple[str, ...] = ()
    """Host names and addresses by which an exporter may know it."""
    model: str | None = None
    total_gpus: int = 0
    allocatable_gpus: int = 0
    total_shares: float | None = 0
    modes: frozenset[str] = frozenset()
    """Any of `shared`, `mig` and `dra`: on such a node a GPU resource is not simply a card."""
    allocated: GpuCount = NOTHING
    slots: int = 0
    devices: tuple[Device, ...] = ()
    usage: Usage = Usage()

    @property
    def has_gpus(self) -> bool:
        return bool(self.total_gpus or self.total_shares != 0 or self.allocated)

    @property
    def unhealthy_gpus(self) -> int:
        return max(0, self.total_gpus - self.allocatable_gpus)

    @property
    def free_gpus(self) -> int | None:
        if not self.allocated.known:
            return None
        return max(0, self.allocatable_gpus - self.allocated.gpus - self.slots)

    @property
    def usable(self) -> bool:
        return self.schedulable and self.status == "Ready"


class ModelTotal(Struct, frozen=True, kw_only=True):
    """The nodes of one GPU model, added up."""

    model: str | None
    nodes: int
    free_nodes: int
    total_gpus: int
    allocated: GpuCount
    free_gpus: int | None
    schedulable_gpus: int | None
    """The free GPUs that are on Ready, uncordoned nodes."""
    unhealthy_gpus: int
    total_shares: float | None
