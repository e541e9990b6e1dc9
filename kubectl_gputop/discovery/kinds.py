"""The job kinds that we can read. Any other owner still gives a row, counted from its pods."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from kubectl_gputop.discovery import demand, places
from kubectl_gputop.discovery.demand import AskOf, Demand, Group, replica_specs
from kubectl_gputop.discovery.places import Locate, by_labels
from kubectl_gputop.discovery.states import ReadState, argo_workflow, by_conditions, by_phase, ray_job
from kubectl_gputop.discovery.wire import Custom
from kubectl_gputop.model.jobs import KindName


class Kind(Struct, frozen=True):
    name: KindName
    demand: Demand | None = None
    locate: Locate | None = None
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


def _app_wrapper(job: Custom, ask_of: AskOf) -> Sequence[Group]:
    groups: list[Group] = []
    for component in job.spec.get("components") or ():
        wrapped = component["template"]
        key = wrapped.get("apiVersion", "").rpartition("/")[0], wrapped.get("kind")
        kind = KINDS.get(key)
        if key == ("", "Pod"):
            groups.append(Group("", 1, ask_of(wrapped)))
        elif kind and kind.demand:
            groups += kind.demand(msgspec.convert({"spec": wrapped.get("spec") or {}}, Custom), ask_of) or ()
        else:
            groups += demand.declared_pod_sets(component, ask_of)
    return groups


def _operator(kind: str, key: str, ranked: tuple[str, ...], chief: tuple[str, ...] = ()) -> Kind:
    return Kind(
        KindName("kubeflow.org", kind, f"{kind.lower()}s"),
        replica_specs(key),
        places.training_operator,
        ranked=ranked,
        chief=chief,
        processes=("nprocPerNode", "elasticPolicy.nProcPerNode"),
    )


def _app(kind: str, short: str, locate: Locate | None = None) -> Kind:
    name = KindName("apps", kind, f"{kind.lower()}s", (short,))
    return Kind(name, demand.replicas, locate, training=False, replaces_pods=True)


_ROWS = (
    Kind(KindName("batch", "Job", "jobs"), demand.batch_job, places.indexed, training=False, replaces_pods=True),
    _app("Deployment", "deploy"),
    _app("StatefulSet", "sts", places.stateful),
    _operator("PyTorchJob", "pytorchReplicaSpecs", ("master", "worker")),
    _operator("TFJob", "tfReplicaSpecs", ("chief", "master", "worker")),
    _operator("XGBoostJob", "xgbReplicaSpecs", ("master", "worker")),
    _operator("PaddleJob", "paddleReplicaSpecs", ("master", "worker")),
    _operator("JAXJob", "jaxReplicaSpecs", ("worker",)),
    _operator("MXJob", "mxReplicaSpecs", ("worker",), chief=("server", "scheduler")),
    Kind(
        KindName("kubeflow.org", "MPIJob", "mpijobs"),
        demand.mpi_job,
        places.mpi,
        by_phase("launcherStatus"),
        ranked=("worker",),
        chief=("launcher",),
        processes=("slotsPerWorker",),
    ),
    Kind(
        KindName("kubeflow.org", "Notebook", "notebooks"),
        demand.notebook,
        places.stateful,
        training=False,
        replaces_pods=True,
    ),
    Kind(
        KindName("trainer.kubeflow.org", "TrainJob", "trainjobs"),
        demand.train_job,
        processes=("trainer.numProcPerNode",),
        defers=True,
    ),
    Kind(KindName("jobset.x-k8s.io", "JobSet", "jobsets"), demand.job_set, places.job_set, chief=("launcher",)),
    Kind(
        KindName("batch.volcano.sh", "Job", "jobs", ("vcjob", "vj")),
        demand.volcano_job,
        by_labels(("volcano.sh/task-spec",), ("volcano.sh/task-index",)),
        by_phase("state.phase"),
        chief=("master", "mpimaster", "launcher", "chief"),
    ),
    Kind(
        KindName("ray.io", "RayCluster", "rayclusters"),
        demand.ray_cluster,
        places.ray,
        by_phase("state"),
        chief=("head",),
    ),
    Kind(
        KindName("ray.io", "RayJob", "rayjobs"),
        demand.ray_cluster,
        places.ray,
        ray_job,
        chief=("head",),
        defers=True,
    ),
    Kind(
        KindName("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", ("lws",)),
        demand.leader_worker_set,
        places.leader_worker,
        ranked=("leader", "worker"),
        training=False,
        replaces_pods=True,
        ranks_per_replica=True,
    ),
    Kind(
        KindName("workload.codeflare.dev", "AppWrapper", "appwrappers", ("aw",)),
        _app_wrapper,
        state=by_phase("phase"),
        defers=True,
    ),
    Kind(KindName("argoproj.io", "Workflow", "workflows", ("wf",)), state=argo_workflow, training=False),
    Kind(
        KindName("sparkoperator.k8s.io", "SparkApplication", "sparkapplications", ("sparkapp",)),
        demand.spark_application,
        by_labels(("spark-role",)),
        by_phase("applicationState.state"),
        ranked=(),
        chief=("driver",),
    ),
    Kind(
        KindName("kai.alibabacloud.com", "TrainingJob", "trainingjobs", ("etjob",)),
        replica_specs("etReplicaSpecs"),
        by_labels(("training-job-role",)),
        by_phase("phase"),
        ranked=("worker",),
        chief=("launcher",),
        processes=("slotsPerWorker",),
    ),
)

KINDS = {(row.name.group, row.name.kind): row for row in _ROWS}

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
