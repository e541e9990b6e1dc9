"""Nodes that have, or should have, GPUs."""

from enum import StrEnum

from msgspec import Struct

from kubectl_gputop.model.amounts import Amounts
from kubectl_gputop.model.demands import Taint
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.jobs import Period, Usage
from kubectl_gputop.model.node_health import Health, HealthReport
from kubectl_gputop.model.pods import NOTHING, GpuCount

MAX_CARDS_IN_A_NODE = 16
# Nearly every GPU node has a taint that only keeps pods without GPUs off it. Kubernetes's own show in the status.
_USUAL_TAINTS = ("nvidia.com/gpu:", "amd.com/gpu:", "node.kubernetes.io/")


class Mode(StrEnum):
    """A way to offer GPUs other than one card for each unit of a device plugin's resource. The values are public."""

    DRA = "dra"
    MIG = "mig"
    SHARED = "shared"
    VM = "vm"


class RegisteredCard(Struct, frozen=True, kw_only=True):
    """A physical GPU that HAMi or Volcano lists in an annotation of its node."""

    uuid: str
    slots: int
    mebibytes: int = 0
    model: str
    healthy: bool


class Node(Struct, frozen=True, kw_only=True):
    """A node with its GPU capacity, what its pods hold, and its devices."""

    name: str
    uid: str = ""
    labels: dict[str, str] = {}
    ignored: frozenset[str] = frozenset()
    status: str = "Ready"
    status_since: float | None = None
    schedulable: bool = True
    taints: tuple[Taint, ...] = ()
    health: tuple[HealthReport, ...] = ()
    leaving: bool = False
    autoscaler_keeps_it: bool = False
    joined_at: float | None = None
    aliases: tuple[str, ...] = ()
    """Host names and addresses by which an exporter may know it."""
    allocatable: Amounts = {}
    gpu_resources: tuple[str, ...] = ()
    """The allocatable resources that are GPUs or shares of them."""
    free: Amounts = {}
    """What its pods have left of `allocatable`. Only a snapshot `with_scheduling` has it."""
    model: str | None = None
    total_gpus: int = 0
    allocatable_gpus: int = 0
    total_shares: float | None = 0
    modes: frozenset[Mode] = frozenset()
    advertised_cards: int | None = None
    """How many cards are behind its GPU resources. None where slices or shares hide that."""
    gpu_label: str | None = None
    """A label that says that the node has GPUs, as `key=value`."""
    labelled_gpus: int | None = None
    slots_per_card: int = 1
    """How many units of `total_gpus` one card stands for."""
    cards: tuple[RegisteredCard, ...] = ()
    uncounted_resources: tuple[str, ...] = ()
    """The resources that look like GPUs or parts of them, and are not known to be."""
    device_plugin_off: bool = False
    may_have_dra_devices: bool = False
    """The ResourceSlices were not read, so the node may offer GPUs that we do not know of."""
    allocated: GpuCount = NOTHING
    slots: int = 0
    held_cards: int | None = None
    """How many of the healthy `cards` have a pod. It is None if some pod does not say which card it has."""
    devices: tuple[Device, ...] = ()
    usage: Usage = Usage()
    findings: tuple[Finding, ...] = ()
    broken_cards: frozenset[str] = frozenset()
    """The `Device.card` of each GPU that is unfit for work."""
    history: Period | None = None
    context: str | None = None

    @property
    def advertises_gpus(self) -> bool:
        return bool(self.total_gpus or self.total_shares != 0)

    @property
    def has_gpus(self) -> bool:
        """Whether its resources, its pods, its labels or its series say that it has GPUs."""
        return bool(self.advertises_gpus or self.allocated or self.gpu_label or self.sampled_cards)

    @property
    def expects_samples(self) -> bool:
        """Whether an exporter should read it. None can read a virtual machine's cards, or need run without a plugin."""
        return self.has_gpus and Mode.VM not in self.modes and (self.advertises_gpus or not self.device_plugin_off)

    @property
    def sampled_cards(self) -> int:
        return len({device.card for device in self.devices if device.sampled_at})

    @property
    def is_shared(self) -> bool:
        return Mode.SHARED in self.modes

    @property
    def splits_cards(self) -> bool:
        """Whether one unit of its GPU resources may be only a slice or a slot of a card."""
        return self.is_shared or Mode.MIG in self.modes

    @property
    def offers_plain_cards(self) -> bool:
        """Whether a device plugin gives each pod whole cards. No node has as many cards as some have slots."""
        return not (self.modes or self.slots) and self.total_gpus <= MAX_CARDS_IN_A_NODE

    @property
    def physical_gpus(self) -> int | None:
        """The number of cards, however they are advertised."""
        declared = len(self.cards) or self.labelled_gpus
        if not declared and (self.slots_per_card > 1 or not (self.is_shared or self.total_gpus > MAX_CARDS_IN_A_NODE)):
            declared = self.advertised_cards
        return max(declared or 0, self.sampled_cards) or (None if self.has_gpus else 0)

    @property
    def unhealthy_gpus(self) -> int:
        return max(0, self.total_gpus - self.allocatable_gpus)

    @property
    def working_gpus(self) -> int:
        """The allocatable GPUs that are not broken. The device plugin may have withdrawn the broken ones already."""
        return max(0, min(self.allocatable_gpus, self.total_gpus - len(self.broken_cards) * self.slots_per_card))

    @property
    def free_gpus(self) -> int | None:
        if not self.allocated.known:
            return None
        if self.cards:
            return None if self.held_cards is None else max(0, self.allocatable_gpus - self.held_cards)
        return max(0, self.allocatable_gpus - self.allocated.gpus - self.slots)

    @property
    def free_working_gpus(self) -> int | None:
        if (free_gpus := self.free_gpus) is None or not self.broken_cards:
            return free_gpus
        unheld = self.broken_cards - {device.card for device in self.devices if device.holders}
        return max(0, free_gpus - max(0, len(unheld) * self.slots_per_card - self.unhealthy_gpus))

    @property
    def usable(self) -> bool:
        return self.schedulable and self.status == "Ready" and not self.reports(Health.FAULT, Health.MAINTENANCE)

    @property
    def schedulable_gpus(self) -> int | None:
        """The GPUs that a pod could get now, and that work."""
        return self.free_working_gpus if self.usable else 0

    def reports(self, *kinds: Health) -> list[HealthReport]:
        return [report for report in self.health if report.health in kinds]

    @property
    def wholly_free(self) -> bool:
        is_whole = self.advertises_gpus and not (self.unhealthy_gpus or self.broken_cards)
        lacks_cards = not self.modes and (self.physical_gpus or 0) > self.total_gpus
        return self.usable and is_whole and not (lacks_cards or self.allocated or self.slots)

    @property
    def taint_names(self) -> list[str]:
        """Its taints as `key:effect`."""
        return [f"{taint.key}:{taint.effect}" for taint in self.taints]

    @property
    def unusual_taints(self) -> list[str]:
        return [taint for taint in self.taint_names if not taint.startswith(_USUAL_TAINTS)]

    @property
    def restricted(self) -> bool:
        """Whether only the pods that tolerate one of its unusual taints may use its GPUs."""
        return any(not taint.endswith(":PreferNoSchedule") for taint in self.unusual_taints)


class ModelTotal(Struct, frozen=True, kw_only=True):
    model: str | None
    nodes: int
    free_nodes: int
    total_gpus: int
    allocated: GpuCount
    free_gpus: int | None
    schedulable_gpus: int | None
    """The free GPUs that work, and are on Ready, uncordoned nodes without a fault or maintenance."""
    restricted_gpus: int | None
    """Those of the schedulable GPUs that are behind a taint."""
    largest_pod_gpus: int | None
    physical_gpus: int | None
    unhealthy_gpus: int
    working_gpus: int
    total_shares: float | None
