"""The pods that kube-state-metrics lists, and how it spells their names, requests, owners and labels."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from msgspec import Struct

from kubectl_gputop.accounting.time_intervals import before
from kubectl_gputop.accounting.windows import LabelSet, PodLabel
from kubectl_gputop.discovery.kinds import KINDS, NOT_JOBS
from kubectl_gputop.model.amounts import GpuUnits, count_gpus
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.ledger import Interval, LedgerQuery
from kubectl_gputop.model.resource_names import RESOURCES, ResourceType, model_type

Controller = tuple[str, str]
"""A kind and a name."""

_KNOWN = tuple((re.sub(r"\\\.|[/-]", "_", pattern), resource_type) for pattern, resource_type in RESOURCES)
_KINDS = {kind.lower(): kind for kind in ("Pod", "ReplicaSet", "DaemonSet", *(kind for _, kind in (*KINDS, *NOT_JOBS)))}
_VENDOR = r"(nvidia|amd)_com_(.+)"


class ListedPod(Struct, kw_only=True):
    """What kube-state-metrics says of one pod. Another pod of the same name has another uid."""

    pod: PodKey
    uid: str | None
    pod_label: PodLabel = ("pod", "")
    node: str | None = None
    listed: list[Interval] = []
    """When it had series. A pod that requests GPUs counts only while it is bound."""
    ended_at: float = math.inf
    outcome: str | None = None
    reason: str | None = None
    containers: dict[str, dict[str, float]] = {}
    init_containers: dict[str, dict[str, float]] = {}
    """These two have the amount of each resource for each container."""
    sidecars: set[str] = set()
    owners: tuple[Controller, ...] | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    job_labels: dict[str, str] = {}
    has_all_owners: bool = True

    def lifetime(self) -> list[Interval]:
        return before([(self.listed[0][0], self.listed[-1][1])], self.ended_at) if self.uid else self.listed

    def requesting(self) -> list[Interval]:
        """Return when its requests held GPUs. With the same uid on both sides, a gap is kube-state-metrics' own."""
        intervals = before(self.listed, self.ended_at) if self.node else []
        return [(intervals[0][0], intervals[-1][1])] if intervals and self.uid else intervals

    def requested(self, gpu_resources: tuple[str, ...]) -> GpuUnits:
        """Count its GPUs and shares. The series have no order, so sidecars are taken to start first, as is usual."""
        ordered = sorted(self.init_containers, key=lambda name: name not in self.sidecars)
        init_amounts = ((self.init_containers[name], name in self.sidecars) for name in ordered)
        return count_gpus(self.containers.values(), init_amounts, lambda name: resource_type_of(name, gpu_resources))


def page_label(labels: Mapping[str, str], name: str) -> str:
    """Return a label of the scraped page. Prometheus renames it where the target has the same one."""
    return labels.get(f"exported_{name}") or labels.get(name, "")


def pod_and_uid(labels: Mapping[str, str]) -> tuple[PodKey, str | None]:
    return (page_label(labels, "namespace"), page_label(labels, "pod")), page_label(labels, "uid") or None


def pod_label_of(labels: Mapping[str, str]) -> PodLabel:
    return "exported_pod" if "exported_pod" in labels else "pod", page_label(labels, "pod")


def controllers_of(labels: Mapping[str, str]) -> tuple[Controller, ...]:
    kind = labels.get("owner_kind", "")
    kind = _KINDS.get(kind.lower(), kind)  # Azure may give a label's value in any letter case.
    is_controller = kind not in ("", "<none>") and labels.get("owner_is_controller", "").lower() != "false"
    return ((kind, labels.get("owner_name", "")),) if is_controller else ()


def values_of(labels: Mapping[str, str], prefix: str, keys: Iterable[str]) -> dict[str, str]:
    """Return the values of Kubernetes' keys. Since version 2, kube-state-metrics turns camel case into snake case."""
    values = {}
    for key in keys:
        snake_case = re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", _sanitised(key)).lower()
        if value := labels.get(prefix + snake_case) or labels.get(prefix + _sanitised(key)):
            values[key] = value
    return values


def bound_requests(keys: Collection[LabelSet], query: LedgerQuery) -> dict[LabelSet, dict[str, str]]:
    """Return the labels of those series of requests that ask for GPUs, for a pod of the query that has a node."""
    all_series = {key: dict(key) for key in keys}
    # Where the target has a `node` label too, that of an unscheduled pod is kube-state-metrics' own.
    renaming = {labels.get("instance") for labels in all_series.values() if "exported_node" in labels}
    return {
        key: labels
        for key, labels in all_series.items()
        if labels.get("exported_node" if labels.get("instance") in renaming else "node")
        and resource_type_of(labels.get("resource", ""), query.gpu_resources)
        and query.covers(pod_and_uid(labels)[0])
    }


def resource_pattern(gpu_resources: Iterable[str]) -> str:
    """Return a regular expression for every resource that may be a GPU or a share."""
    others = [pattern for pattern, _ in _KNOWN if not re.match(_VENDOR, pattern)]
    return "|".join((_VENDOR, *others, *map(_sanitised, gpu_resources)))


@lru_cache(maxsize=256)
def _sanitised(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_]", "_", name)


@lru_cache(maxsize=256)
def resource_type_of(name: str, gpu_resources: tuple[str, ...]) -> ResourceType | None:
    if known := next((known for pattern, known in _KNOWN if re.fullmatch(pattern, name)), None):
        return known
    if name in map(_sanitised, gpu_resources):
        return ResourceType.GPU
    if not (match := re.fullmatch(_VENDOR, name)):
        return None
    device = re.sub(r"(\dg)-(\d+gb)", r"\1.\2", match[2].replace("_", "-"))
    return model_type(f"{match[1]}.com/{device}")
