"""Reads an owner of pods, such as a Job, through the adapter of its kind, and the objects that it draws on."""

from datetime import datetime

from msgspec import Struct, convert
from msgspec.structs import astuple, replace

from kubectl_gputop.discovery.api_types import (
    UNREADABLE,
    ApiStruct,
    Json,
    PartialObjectMetadata,
    Unstructured,
    dig,
    seconds,
)
from kubectl_gputop.discovery.kinds import WorkloadAdapter
from kubectl_gputop.discovery.pod_sets import ReadPodSet
from kubectl_gputop.discovery.states import State
from kubectl_gputop.model.jobs import GroupKind
from kubectl_gputop.model.ownership import Namespace
from kubectl_gputop.model.pods import OwnerRef, PodSet
from kubectl_gputop.model.vitals import Progress

TRAINER = "trainer.kubeflow.org"


class Workload(Struct, frozen=True, kw_only=True):
    """An object that owns pods, directly or through other workloads.

    Without an adapter, only its metadata is known. `malformed` means that the adapter could not read its spec.
    """

    kind: GroupKind
    namespace: str
    name: str
    uid: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    """Only those that may name an owner."""
    ignored: frozenset[str] = frozenset()
    owner: OwnerRef | None = None
    created_at: float | None = None
    adapter: WorkloadAdapter | None = None
    pod_sets: tuple[PodSet, ...] | None = None
    """None if its spec was not read."""
    state: State = State()
    restarts: int = 0
    queue: str | None = None
    processes_per_node: int | None = None
    coordinator: tuple[str, int, int] | None = None
    launcher_is_worker: bool = False
    staged: bool = False
    """Whether it starts some of its pods only after others."""
    runtime_ref: tuple[str, str] | None = None
    """The namespace and the name of a TrainJob's `Runtime`."""
    train_job_spec: Json = {}
    """A TrainJob's spec is kept, because its pod sets depend on a runtime that is listed later."""
    malformed: bool = False


class Runtime(Struct, frozen=True):
    """A TrainingRuntime, or a ClusterTrainingRuntime if the namespace is empty."""

    namespace: str
    name: str
    uid: str
    spec: Json


def read_runtime(runtime: Unstructured) -> Runtime:
    return Runtime(runtime.metadata.namespace, runtime.metadata.name, runtime.metadata.uid, runtime.spec)


def read_namespace(namespace: PartialObjectMetadata) -> Namespace:
    meta = namespace.metadata
    return Namespace(meta.name, meta.uid, meta.labels or {}, meta.annotations.of_owners())


def read_owner(kind: GroupKind, owner: PartialObjectMetadata | Unstructured) -> Workload:
    meta = owner.metadata
    return Workload(
        kind=kind,
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        labels=meta.labels or {},
        annotations=meta.annotations.of_owners(),
        ignored=meta.ignored(),
        owner=meta.controller(),
        created_at=seconds(meta.creation_timestamp),
    )


def _runtime_ref(namespace: str, reference: object) -> tuple[str, str]:
    return namespace if dig(reference, "kind") == "TrainingRuntime" else "", str(dig(reference, "name", default=""))


def read_workload(read: ReadPodSet, adapter: WorkloadAdapter, kind: GroupKind, job: Unstructured) -> Workload:
    workload, spec = read_owner(kind, job), job.spec
    try:
        pod_sets = adapter.pod_sets(job, read) if adapter.pod_sets else None
        processes = (str(dig(spec, *path.split("."))) for path in adapter.processes)
        coordinator = spec.get("coordinator")
        runtime_ref = _runtime_ref(workload.namespace, spec["runtimeRef"]) if "runtimeRef" in spec else None
        return replace(
            workload,
            adapter=adapter,
            pod_sets=None if pod_sets is None else tuple(pod_sets),
            state=adapter.state(job),
            restarts=adapter.restarts(job) if adapter.restarts else 0,
            queue=spec["queue"] if isinstance(spec.get("queue"), str) else None,
            processes_per_node=next((int(text) for text in processes if text.isdecimal()), None),
            coordinator=(coordinator["replicatedJob"], coordinator.get("jobIndex", 0), coordinator.get("podIndex", 0))
            if coordinator
            else None,
            launcher_is_worker=bool(spec.get("runLauncherAsWorker")),
            staged=any(entry.get("dependsOn") for entry in spec.get("replicatedJobs") or ())
            or dig(spec, "startupPolicy", "startupPolicyOrder") == "InOrder",
            runtime_ref=runtime_ref,
            train_job_spec=spec if runtime_ref else {},
        )
    except UNREADABLE:
        return replace(workload, adapter=adapter, malformed=True)


class _TrainerStatus(ApiStruct, frozen=True):
    progress_percentage: float | None = None
    estimated_remaining_seconds: float | None = None
    last_updated_time: datetime | None = None


def read_trainer_progress(now: float, train_job: Unstructured) -> Progress | None:
    status = convert(dig(train_job.status, "trainerStatus", default={}), _TrainerStatus)
    percent, remaining, updated = astuple(status)
    if percent is None and remaining is None:
        return None
    age = max(0, now - updated.timestamp()) if updated else None
    return Progress(source="status", age_seconds=age, percent=percent, remaining_seconds=remaining)
