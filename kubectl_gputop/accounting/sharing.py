"""Tells a share of a card from a whole one, and what fraction of the card it is."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from kubectl_gputop.accounting.allocations import Allocation
from kubectl_gputop.accounting.listed_pods import ListedPod
from kubectl_gputop.metrics.exporters import PROFILE_LABELS
from kubectl_gputop.metrics.identity import first_label
from kubectl_gputop.model.gpu_models import has_words
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import MIB

_PROFILE = re.compile(r"(?<!\d)([1-7])g[._]\d+gb")
_PERCENTS = ("nvidia_com_gpucores", "nvidia_com_gpumem_percentage")
_PARTITIONS = {"dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}


class CardSharing(NamedTuple):
    """How one node hands out its cards under the name of a whole GPU."""

    slots: int | None = 1
    """For each card or MIG slice. None if it shares them, and does not say how often."""
    mig_profile: str | None = None
    model: str | None = None
    card_mebibytes: int | None = None
    cards: int | None = None
    """How many it has, if it does not simply advertise each."""

    @property
    def splits_cards(self) -> bool:
        return self.slots != 1 or bool(self.mig_profile)


def sharing_of(node: Node) -> CardSharing:
    slots: int | None = node.slots_per_card
    if node.labelled_gpus and node.total_gpus % node.labelled_gpus == 0 and node.total_gpus:
        slots = node.total_gpus // node.labelled_gpus
    elif slots == 1 and node.is_shared and node.total_shares == 0:
        slots = None
    profile = _PROFILE.search(f"{node.model} {node.labels.get('cloud.google.com/gke-gpu-partition-size')}")
    labelled = node.labels.get("nvidia.com/gpu.memory", "")
    mebibytes = node.cards[0].mebibytes if node.cards else int(labelled) if labelled.isdecimal() else None
    cards = len(node.cards) or (node.labelled_gpus if node.splits_cards else None)
    return CardSharing(1 if node.cards else slots, profile[0] if profile else None, node.model, mebibytes, cards)


def share_fraction(pod: ListedPod, allocations: Sequence[Allocation], sharing: CardSharing) -> float | None:
    """Return the part of a card that one of the pod's shares stands for, if anything says so."""
    requests: Mapping[str, float] = {
        name: amount for amounts in pod.containers.values() for name, amount in amounts.items()
    }
    model = sharing.model or next(filter(None, (allocation.model for allocation in allocations)), None)
    exported = (first_label(allocation.labels, PROFILE_LABELS) for allocation in allocations)
    profiles = _PROFILE.findall(" ".join(filter(None, (*requests, sharing.mig_profile)))) or _PROFILE.findall(
        " ".join(filter(None, exported))
    )
    if profiles:
        return fmean(map(int, profiles)) / (4 if has_words(model, "A30") else 7) / (sharing.slots or 1)
    if sizes := _sizes(requests, allocations, sharing.card_mebibytes or _mebibytes_in_name(model)):
        return min(1, max(sizes))
    partitions = [parts for mode, parts in _PARTITIONS.items() if any(f"_{mode}_" in name for name in requests)]
    if partitions or "aliyun_com_gpu_core_percentage" in requests:
        return 1 / max(partitions, default=1)  # Hundredths of a card are counted as parts of one share.
    return 1 / sharing.slots if sharing.slots and sharing.slots > 1 else None


def _sizes(requests: Mapping[str, float], allocations: Sequence[Allocation], card_mebibytes: int | None) -> list[float]:
    """Return the parts of a card's cores and memory that HAMi gave the pod. It denies others the larger of the two."""
    limits = [allocation.memory_limit_bytes / MIB for allocation in allocations if allocation.memory_limit_bytes]
    memory = [requests["nvidia_com_gpumem"]] if "nvidia_com_gpumem" in requests else limits
    percents = [requests[name] / 100 for name in _PERCENTS if name in requests]
    return percents + [mebibytes / card_mebibytes for mebibytes in memory if card_mebibytes]


def _mebibytes_in_name(model: str | None) -> int | None:
    size = re.search(r"(\d+)GB", model or "")
    return int(size[1]) * 1024 if size else None
