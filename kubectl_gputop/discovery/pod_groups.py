"""Some platforms create bare pods, and mark those that belong together. Such a group is one job."""

import re
from collections.abc import Sequence

from kubectl_gputop.discovery.api_types import ObjectMeta, PodSpec
from kubectl_gputop.discovery.kinds import WorkloadAdapter
from kubectl_gputop.discovery.replica_ids import ReplicaId
from kubectl_gputop.discovery.states import State
from kubectl_gputop.model.jobs import GroupKind, Status
from kubectl_gputop.model.pods import OwnerRef, Pod

GROUP_LABELS = (
    "skypilot-cluster-name",
    "skypilot-cluster",
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io/name",
)
_SKYPILOT_WORKER = re.compile(r"-worker(\d{1,5})$")


def _replica_id(pod: Pod) -> ReplicaId:
    """Return a pod's index. It gets no role, since SkyPilot's head trains like any other node."""
    if (index := pod.labels.get("kueue.x-k8s.io/pod-group-pod-index", "")).isdecimal():
        return ReplicaId(index=int(index))
    if "skypilot-head-node" in pod.labels and (worker := _SKYPILOT_WORKER.search(pod.name)):
        return ReplicaId(index=int(worker[1]))
    return ReplicaId(index=0 if pod.labels.get("skypilot-head-node") == "1" else None)


# It also answers to `pod`, the kind of its members.
POD_GROUP = WorkloadAdapter(
    name=GroupKind("", "PodGroup", "podgroups", ("pod", "pods", "po")),
    replica_id=_replica_id,
    ranked_roles=("",),
    training=False,
)


def group_of(meta: ObjectMeta, spec: PodSpec) -> OwnerRef | None:
    """Return the controller that a bare pod would have, if its group were an object."""
    labels = meta.labels or {}
    name = next(filter(None, map(labels.get, GROUP_LABELS)), None) or meta.annotations.volcano_group
    name = name or (spec.scheduling_group.pod_group_name or "" if spec.scheduling_group else "")
    if not name or name == f"podgroup-{meta.uid}":  # Volcano gives every lone pod a group of its own.
        return None
    return OwnerRef(POD_GROUP.name.group, POD_GROUP.name.kind, name, f"podgroup/{name}")


def group_state(pods: Sequence[Pod]) -> State:
    """Return a group's state. It ends with its last pod, and has failed if a pod did and was not replaced."""
    if not all(pod.finished for pod in pods):
        return State()
    ended_at = max((pod.ended_at for pod in pods if pod.ended_at), default=None)
    last_start = max(pod.started_at or 0 for pod in pods)
    failed = [pod for pod in pods if pod.phase == "Failed" and (pod.ended_at or last_start) >= last_start]
    return State(Status.FAILED, failed[0].reason, ended_at) if failed else State(Status.SUCCEEDED, None, ended_at)
