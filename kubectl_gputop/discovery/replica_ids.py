"""Reads a pod's role and index in its job from the labels that each controller sets."""

from collections.abc import Callable

from msgspec import Struct

from kubectl_gputop.model.pods import Pod


class ReplicaId(Struct, frozen=True, gc=False):
    """A pod's role in its job, and its index among the pods of that role."""

    role: str = ""
    index: int | None = None
    replica: int = 0
    """Which copy of the role's group it is in, where there are several."""


ReplicaIdFn = Callable[[Pod], ReplicaId]


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _ordinal(pod: Pod) -> int | None:
    return _number(pod.name.rpartition("-")[2])


def _first_label(pod: Pod, names: tuple[str, ...]) -> str:
    return next((pod.labels[name] for name in names if name in pod.labels), "")


def by_labels(role_labels: tuple[str, ...], index_labels: tuple[str, ...] = ()) -> ReplicaIdFn:
    def replica_id(pod: Pod) -> ReplicaId:
        index = _number(_first_label(pod, index_labels))
        return ReplicaId(_first_label(pod, role_labels), _ordinal(pod) if index is None else index)

    return replica_id


def training_operator(pod: Pod) -> ReplicaId:
    labels = pod.labels
    role = labels.get("training.kubeflow.org/replica-type") or labels.get("replica-type")
    index = _number(labels.get("training.kubeflow.org/replica-index"))
    # Older operators used other labels, but all name their pods JOB-ROLE-INDEX.
    return ReplicaId((role or f"--{pod.name}".split("-")[-2]).lower(), _ordinal(pod) if index is None else index)


def mpi(pod: Pod) -> ReplicaId:
    labels = (
        "training.kubeflow.org/replica-type",
        "training.kubeflow.org/job-role",
        "mpi_role_type",
        "mpi-job-role",
    )
    role = _first_label(pod, labels).lower()
    if role in ("launcher", "master") or (not role and "-launcher" in pod.name):
        return ReplicaId("launcher", 0)
    # The index label is one higher in some versions when the launcher works too; the name never is.
    return ReplicaId("worker", _ordinal(pod))


def stateful(pod: Pod) -> ReplicaId:
    return ReplicaId("", _ordinal(pod))


def indexed(pod: Pod) -> ReplicaId:
    label_index = _number(pod.labels.get("batch.kubernetes.io/job-completion-index"))
    return ReplicaId("", label_index if pod.completion_index is None else pod.completion_index)


def job_set(pod: Pod) -> ReplicaId:
    role = pod.labels.get("jobset.sigs.k8s.io/replicatedjob-name", "")
    return ReplicaId(role, indexed(pod).index, _number(pod.labels.get("jobset.sigs.k8s.io/job-index")) or 0)


def ray(pod: Pod) -> ReplicaId:
    node_type = pod.labels.get("ray.io/node-type", "submitter")
    return ReplicaId(pod.labels.get("ray.io/group", node_type) if node_type == "worker" else node_type)


def leader_worker(pod: Pod) -> ReplicaId:
    index, group = (_number(pod.labels.get(f"leaderworkerset.sigs.k8s.io/{key}-index")) for key in ("worker", "group"))
    return ReplicaId("leader" if index == 0 else "worker", index, group or 0)
