"""What `why` and `fit` read beyond a snapshot, and only if the answer turns on it."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from kubectl_gputop.model import queues
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.ownership import Namespace
from kubectl_gputop.model.pods import Pod, StopReason
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.samples import Metrics
from kubectl_gputop.model.vitals import Progress
from kubectl_gputop.model.warnings import ReportWarning


class IdleJobs(NamedTuple):
    """The running jobs that are wholly idle, and why there may be more."""

    jobs: list[Job]
    unknown_reason: str | None


class DryRun(NamedTuple):
    """The object as the API server would store it, or its words of refusal, or why it could not be asked."""

    stored: dict[str, Any] | None = None
    refusal: str | None = None
    failure: str | None = None


class ExecResult(NamedTuple):
    code: int
    stdout: bytes
    stderr: str


class Lookups(Protocol):
    """Reads that any thread may make. One that fails returns None, and leaves a warning.

    A kind that is not installed has no objects.
    """

    def is_served(self, group: str, kind: str) -> bool | None: ...

    def namespace(self, name: str) -> Namespace | None:
        """Get one namespace, which its users may often do although they may not list them. It leaves no warning."""

    def limit_ranges(self, namespace: str) -> list[queues.LimitRange] | None: ...

    def priority_classes(self, of_kueue: bool = False) -> list[queues.PriorityClass] | None: ...

    def dry_run(self, manifest: dict[str, Any], namespace: str) -> DryRun:
        """Put an object through the API server's admission. It is the one request that is not a read."""

    def has_autoscaler_status(self) -> bool:
        """Tell whether cluster-autoscaler's ConfigMap can be seen. Where it is managed, nothing else shows it."""

    def gpu_samples(self, cluster: ClusterState) -> Metrics | None:
        """Return the latest samples of all the cluster's GPUs."""

    def events(self, namespace: str | None, field_selector: str = "") -> list[Event] | None:
        """Return the newest first."""

    def why_no_logs(self) -> str:
        """Say in a clause why `log_tail` has returned None."""

    def log_tail(self, pod: Pod, container: str | None, previous: bool, is_optional: bool = False) -> str | None:
        """Return the last lines, each with the kubelet's timestamp, or None if the end could not be read.

        An optional read leaves no warning.
        """

    def trainer_progress(self, job: Job, now: float) -> Progress | None:
        """Return what a TrainJob's status says."""

    def execute(self, pod: Pod, container: str | None, command: Sequence[str]) -> ExecResult:
        """Run a command in a container, within the request timeout. Unlike the others, it raises GputopError."""

    def failed_pods(self, node: str) -> list[Pod] | None:
        """List them in all namespaces. A refusal leaves no warning."""

    def stop_reason(self, job: Job) -> StopReason | None:
        """Return why a job has failed, if its kind has no adapter, so that the snapshot has only its metadata."""

    def resource_quotas(self, namespace: str) -> list[queues.ResourceQuota] | None: ...

    def queue_entries(self, namespace: str | None) -> list[queues.QueueEntry] | None:
        """List Kueue's Workloads. Few may do that in all namespaces, so such a refusal leaves no warning."""

    def queue_position(self, namespace: str, entry: queues.QueueEntry) -> int | None:
        """Return the entry's place in its ClusterQueue, counted from 1."""

    def local_queues(self, namespace: str | None) -> list[queues.LocalQueue] | None: ...

    def cluster_queues(self) -> list[queues.ClusterQueue] | None: ...

    def flavors(self) -> list[queues.Flavor] | None: ...

    def cohorts(self) -> list[queues.Cohort] | None: ...

    def topology_levels(self, name: str) -> list[str] | None: ...

    def kai_queues(self) -> list[queues.KaiQueue] | None: ...

    def volcano_queues(self) -> list[queues.VolcanoQueue] | None: ...

    def pod_groups(self, api_group: str, namespace: str) -> list[queues.PodGroup] | None: ...

    def training_runtime(self, namespace: str | None, kind: str, name: str) -> dict[str, Any] | None:
        """Return the spec of a TrainingRuntime or a ClusterTrainingRuntime."""

    def may_have_dra_gpus(self) -> bool: ...

    def idle_jobs(self, cluster: ClusterState, node_names: Collection[str]) -> IdleJobs | None:
        """Judge the jobs on these nodes. Return None, without a warning, if the metrics source keeps no history."""

    def warn(self, *warnings: ReportWarning) -> None: ...

    def completed(self, header: Header) -> Header:
        """Return the header with the warnings so far, and with the source of any samples that were read."""
