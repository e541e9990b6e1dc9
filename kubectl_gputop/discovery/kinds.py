"""Lists the job kinds that we can read, with an adapter for each.

An owner of any other kind is still a job, whose GPUs are counted from its pods.
"""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from kubectl_gputop.discovery import pod_sets, replica_ids
from kubectl_gputop.discovery.api_types import Json, Unstructured, kind_of
from kubectl_gputop.discovery.pod_sets import PodSetsFn, ReadPodSet, replica_specs
from kubectl_gputop.discovery.replica_ids import ReplicaIdFn, by_labels
from kubectl_gputop.discovery.states import (
    RestartsFn,
    StateFn,
    argo_workflow,
    batch_job_restarts,
    by_conditions,
    by_phase,
    counter,
    ray_job,
    volcano_job,
)
from kubectl_gputop.model.jobs import GroupKind
from kubectl_gputop.model.pods import PodSet


class WorkloadAdapter(Struct, frozen=True, kw_only=True):
    """How to read one job kind: the pods that its spec asks for, its status, and the ranks of its pods."""

    name: GroupKind
    pod_sets: PodSetsFn | None = None
    replica_id: ReplicaIdFn | None = None
    """None for a wrapper, whose pods get their roles from the job that it wraps."""
    state: StateFn = by_conditions
    restarts: RestartsFn | None = None
    """Reads how often the controller has replaced the job's pods after a failure."""
    ranked_roles: tuple[str, ...] | None = None
    """The roles that have ranks, in rank order. None means the roles with GPUs, in the spec's order."""
    chief: tuple[str, ...] = ()
    """Roles whose first pod leads, in order of preference. After them comes rank 0."""
    processes: tuple[str, ...] = ()
    """Dotted paths in the spec that may give the number of processes per node."""
    training: bool = True
    """Whether --all lists it even without GPUs."""
    prefers_children: bool = False
    """Whether the workloads that it has created are more current than its own spec."""
    replaces_pods: bool = False
    """Whether the controller replaces a pod that has succeeded."""
    ranks_per_replica: bool = False
    """Whether ranks start again at 0 in each replica."""


def pod_sets_of(manifest: Json, read: ReadPodSet) -> Sequence[PodSet] | None:
    """Return the pods that an object would create, or None for a kind whose pods we cannot read."""
    if kind_of(manifest) == ("", "Pod"):
        return [read("", 1, manifest)]
    adapter = KINDS.get(kind_of(manifest))
    job = msgspec.convert({key: manifest.get(key) or {} for key in ("metadata", "spec")}, Unstructured)
    return adapter.pod_sets(job, read) if adapter and adapter.pod_sets else None


def _app_wrapper(job: Unstructured, read: ReadPodSet) -> Sequence[PodSet]:
    return [
        pod_set
        for component in job.spec.get("components") or ()
        for pod_set in pod_sets_of(component["template"], read) or pod_sets.declared_pod_sets(component, read)
    ]


def _operator(kind: str, key: str, ranked_roles: tuple[str, ...], chief: tuple[str, ...] = ()) -> WorkloadAdapter:
    return WorkloadAdapter(
        name=GroupKind("kubeflow.org", kind, f"{kind.lower()}s"),
        pod_sets=replica_specs(key),
        replica_id=replica_ids.training_operator,
        ranked_roles=ranked_roles,
        chief=chief,
        processes=("nprocPerNode", "elasticPolicy.nProcPerNode"),
    )


def _app(kind: str, short: str, replica_id: ReplicaIdFn | None = None) -> WorkloadAdapter:
    name = GroupKind("apps", kind, f"{kind.lower()}s", (short,))
    return WorkloadAdapter(
        name=name, pod_sets=pod_sets.replicas, replica_id=replica_id, training=False, replaces_pods=True
    )


_ADAPTERS = (
    WorkloadAdapter(
        name=GroupKind("batch", "Job", "jobs"),
        pod_sets=pod_sets.batch_job,
        replica_id=replica_ids.indexed,
        restarts=batch_job_restarts,
        training=False,
        replaces_pods=True,
    ),
    _app("Deployment", "deploy"),
    _app("StatefulSet", "sts", replica_ids.stateful),
    _operator("PyTorchJob", "pytorchReplicaSpecs", ("master", "worker")),
    _operator("TFJob", "tfReplicaSpecs", ("chief", "master", "worker")),
    _operator("XGBoostJob", "xgbReplicaSpecs", ("master", "worker")),
    _operator("PaddleJob", "paddleReplicaSpecs", ("master", "worker")),
    _operator("JAXJob", "jaxReplicaSpecs", ("worker",)),
    _operator("MXJob", "mxReplicaSpecs", ("worker",), chief=("server", "scheduler")),
    WorkloadAdapter(
        name=GroupKind("kubeflow.org", "MPIJob", "mpijobs"),
        pod_sets=pod_sets.mpi_job,
        replica_id=replica_ids.mpi,
        state=by_phase("launcherStatus"),
        ranked_roles=("worker",),
        chief=("launcher",),
        processes=("slotsPerWorker",),
    ),
    WorkloadAdapter(
        name=GroupKind("kubeflow.org", "Notebook", "notebooks"),
        pod_sets=pod_sets.notebook,
        replica_id=replica_ids.stateful,
        training=False,
        replaces_pods=True,
    ),
    WorkloadAdapter(
        name=GroupKind("trainer.kubeflow.org", "TrainJob", "trainjobs"),
        pod_sets=pod_sets.train_job,
        processes=("trainer.numProcPerNode",),
        prefers_children=True,
    ),
    WorkloadAdapter(
        name=GroupKind("jobset.x-k8s.io", "JobSet", "jobsets"),
        pod_sets=pod_sets.job_set,
        replica_id=replica_ids.job_set,
        restarts=counter("restarts"),
        chief=("launcher",),
    ),
    WorkloadAdapter(
        name=GroupKind("batch.volcano.sh", "Job", "jobs", ("vcjob", "vj")),
        pod_sets=pod_sets.volcano_job,
        replica_id=by_labels(("volcano.sh/task-spec",), ("volcano.sh/task-index",)),
        state=volcano_job,
        restarts=counter("retryCount"),
        chief=("master", "mpimaster", "launcher", "chief"),
    ),
    WorkloadAdapter(
        name=GroupKind("ray.io", "RayCluster", "rayclusters"),
        pod_sets=pod_sets.ray_cluster,
        replica_id=replica_ids.ray,
        state=by_phase("state"),
        chief=("head",),
    ),
    WorkloadAdapter(
        name=GroupKind("ray.io", "RayJob", "rayjobs"),
        pod_sets=pod_sets.ray_cluster,
        replica_id=replica_ids.ray,
        state=ray_job,
        restarts=counter("failed"),
        chief=("head",),
        prefers_children=True,
    ),
    WorkloadAdapter(
        name=GroupKind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", ("lws",)),
        pod_sets=pod_sets.leader_worker_set,
        replica_id=replica_ids.leader_worker,
        ranked_roles=("leader", "worker"),
        training=False,
        replaces_pods=True,
        ranks_per_replica=True,
    ),
    WorkloadAdapter(
        name=GroupKind("workload.codeflare.dev", "AppWrapper", "appwrappers", ("aw",)),
        pod_sets=_app_wrapper,
        restarts=counter("resettingCount"),
        state=by_phase("phase"),
        prefers_children=True,
    ),
    WorkloadAdapter(
        name=GroupKind("argoproj.io", "Workflow", "workflows", ("wf",)), state=argo_workflow, training=False
    ),
    WorkloadAdapter(
        name=GroupKind("sparkoperator.k8s.io", "SparkApplication", "sparkapplications", ("sparkapp",)),
        pod_sets=pod_sets.spark_application,
        replica_id=by_labels(("spark-role",)),
        state=by_phase("applicationState.state"),
        ranked_roles=(),
        chief=("driver",),
    ),
    WorkloadAdapter(
        name=GroupKind("kai.alibabacloud.com", "TrainingJob", "trainingjobs", ("etjob",)),
        pod_sets=replica_specs("etReplicaSpecs"),
        replica_id=by_labels(("training-job-role",)),
        state=by_phase("phase"),
        ranked_roles=("worker",),
        chief=("launcher",),
        processes=("slotsPerWorker",),
    ),
)

KINDS = {(adapter.name.group, adapter.name.kind): adapter for adapter in _ADAPTERS}

NOT_JOBS = frozenset(
    {
        ("", "Node"),
        ("batch", "CronJob"),
        ("batch.volcano.sh", "CronJob"),
        ("argoproj.io", "CronWorkflow"),
        ("ray.io", "RayCronJob"),
        ("sparkoperator.k8s.io", "ScheduledSparkApplication"),
    }
)
"""The search for a top controller stops below these owners, since each thing that they start is a job."""
