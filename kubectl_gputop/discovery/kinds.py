"""The job kinds that we can read. Any other owner still gives a row, counted from its pods."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from kubectl_gputop.discovery import pod_sets, replica_ids
from kubectl_gputop.discovery.api_types import Unstructured
from kubectl_gputop.discovery.pod_sets import GpuRequestFn, PodSet, PodSetsFn, replica_specs
from kubectl_gputop.discovery.replica_ids import ReplicaIdFn, by_labels
from kubectl_gputop.discovery.states import ReadState, argo_workflow, by_conditions, by_phase, ray_job
from kubectl_gputop.model.jobs import GroupKind


class WorkloadAdapter(Struct, frozen=True):
    name: GroupKind
    pod_sets: PodSetsFn | None = None
    replica_id: ReplicaIdFn | None = None
    """None for a wrapper: what it wraps places the pods."""
    state: ReadState = by_conditions
    ranked: tuple[str, ...] | None = None
    """The roles that have ranks, in rank order. None: those with GPUs, in the spec's order."""
    chief: tuple[str, ...] = ()
    """Roles whose first pod leads, in order of preference. After them comes rank 0."""
    processes: tuple[str, ...] = ()
    """Dotted paths in the spec that may give the number of processes per node."""
    training: bool = True
    """Listed by --all even without GPUs."""
    defers: bool = False
    """What it has made is more current than its own spec."""
    replaces_pods: bool = False
    """A pod that has succeeded leaves a place to fill."""
    ranks_per_replica: bool = False


def _app_wrapper(job: Unstructured, gpu_request_of: GpuRequestFn) -> Sequence[PodSet]:
    groups: list[PodSet] = []
    for component in job.spec.get("components") or ():
        wrapped = component["template"]
        key = wrapped.get("apiVersion", "").rpartition("/")[0], wrapped.get("kind")
        kind = KINDS.get(key)
        if key == ("", "Pod"):
            groups.append(PodSet("", 1, gpu_request_of(wrapped)))
        elif kind and kind.pod_sets:
            groups += (
                kind.pod_sets(msgspec.convert({"spec": wrapped.get("spec") or {}}, Unstructured), gpu_request_of) or ()
            )
        else:
            groups += pod_sets.declared_pod_sets(component, gpu_request_of)
    return groups


def _operator(kind: str, key: str, ranked: tuple[str, ...], chief: tuple[str, ...] = ()) -> WorkloadAdapter:
    return WorkloadAdapter(
        GroupKind("kubeflow.org", kind, f"{kind.lower()}s"),
        replica_specs(key),
        replica_ids.training_operator,
        ranked=ranked,
        chief=chief,
        processes=("nprocPerNode", "elasticPolicy.nProcPerNode"),
    )


def _app(kind: str, short: str, replica_id: ReplicaIdFn | None = None) -> WorkloadAdapter:
    name = GroupKind("apps", kind, f"{kind.lower()}s", (short,))
    return WorkloadAdapter(name, pod_sets.replicas, replica_id, training=False, replaces_pods=True)


_ADAPTERS = (
    WorkloadAdapter(
        GroupKind("batch", "Job", "jobs"), pod_sets.batch_job, replica_ids.indexed, training=False, replaces_pods=True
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
        GroupKind("kubeflow.org", "MPIJob", "mpijobs"),
        pod_sets.mpi_job,
        replica_ids.mpi,
        by_phase("launcherStatus"),
        ranked=("worker",),
        chief=("launcher",),
        processes=("slotsPerWorker",),
    ),
    WorkloadAdapter(
        GroupKind("kubeflow.org", "Notebook", "notebooks"),
        pod_sets.notebook,
        replica_ids.stateful,
        training=False,
        replaces_pods=True,
    ),
    WorkloadAdapter(
        GroupKind("trainer.kubeflow.org", "TrainJob", "trainjobs"),
        pod_sets.train_job,
        processes=("trainer.numProcPerNode",),
        defers=True,
    ),
    WorkloadAdapter(
        GroupKind("jobset.x-k8s.io", "JobSet", "jobsets"), pod_sets.job_set, replica_ids.job_set, chief=("launcher",)
    ),
    WorkloadAdapter(
        GroupKind("batch.volcano.sh", "Job", "jobs", ("vcjob", "vj")),
        pod_sets.volcano_job,
        by_labels(("volcano.sh/task-spec",), ("volcano.sh/task-index",)),
        by_phase("state.phase"),
        chief=("master", "mpimaster", "launcher", "chief"),
    ),
    WorkloadAdapter(
        GroupKind("ray.io", "RayCluster", "rayclusters"),
        pod_sets.ray_cluster,
        replica_ids.ray,
        by_phase("state"),
        chief=("head",),
    ),
    WorkloadAdapter(
        GroupKind("ray.io", "RayJob", "rayjobs"),
        pod_sets.ray_cluster,
        replica_ids.ray,
        ray_job,
        chief=("head",),
        defers=True,
    ),
    WorkloadAdapter(
        GroupKind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", ("lws",)),
        pod_sets.leader_worker_set,
        replica_ids.leader_worker,
        ranked=("leader", "worker"),
        training=False,
        replaces_pods=True,
        ranks_per_replica=True,
    ),
    WorkloadAdapter(
        GroupKind("workload.codeflare.dev", "AppWrapper", "appwrappers", ("aw",)),
        _app_wrapper,
        state=by_phase("phase"),
        defers=True,
    ),
    WorkloadAdapter(GroupKind("argoproj.io", "Workflow", "workflows", ("wf",)), state=argo_workflow, training=False),
    WorkloadAdapter(
        GroupKind("sparkoperator.k8s.io", "SparkApplication", "sparkapplications", ("sparkapp",)),
        pod_sets.spark_application,
        by_labels(("spark-role",)),
        by_phase("applicationState.state"),
        ranked=(),
        chief=("driver",),
    ),
    WorkloadAdapter(
        GroupKind("kai.alibabacloud.com", "TrainingJob", "trainingjobs", ("etjob",)),
        replica_specs("etReplicaSpecs"),
        by_labels(("training-job-role",)),
        by_phase("phase"),
        ranked=("worker",),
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
"""Owners at which the climb stops: each thing that they start is a job of its own."""
