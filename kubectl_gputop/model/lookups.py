"""What `why` and `fit` read beyond a snapshot, and only if the answer turns on it."""

from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

from kubectl_gputop.model import queues
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pods import Pod, StopReason
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.warnings import ReportWarning


class IdleJobs(NamedTuple):
    """The running jobs that are wholly idle, and why there may be more."""

    jobs: list[Job]
    unknown_reason: str | None


class Lookups(Protocol):
    """Reads that any thread may make. One that fails returns None, and leaves a warning.

    A kind that is not installed has no objects.
    """

    def is_served(self, group: str, kind: str) -> bool: ...

    def events(self, namespace: str, field_selector: str = "") -> list[Event] | None:
        """Return the newest first."""

    def log_tail(self, pod: Pod, container: str | None, previous: bool) -> str | None:
        """Return the last lines, each with the kubelet's timestamp, or None if the end could not be read."""

    def stop_reason(self, job: Job) -> StopReason | None:
        """Return why a job has failed, if its kind has no adapter, so that the snapshot has only its metadata."""

    def resource_quotas(self, namespace: str) -> list[queues.ResourceQuota] | None: ...

    def queue_entries(self, namespace: str) -> list[queues.QueueEntry] | None: ...

    def queue_position(self, namespace: str, entry: queues.QueueEntry) -> int | None:
        """Return the entry's place in its ClusterQueue, counted from 1."""

    def local_queues(self, namespace: str) -> list[queues.LocalQueue] | None: ...

    def cluster_queues(self) -> list[queues.ClusterQueue] | None: ...

    def flavors(self) -> list[queues.Flavor] | None: ...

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
