"""The cluster as Kubernetes alone describes it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.ownership import Namespace
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.selectors import Selector
from kubectl_gputop.model.warnings import ReportWarning


class Capacity(Struct, frozen=True, kw_only=True):
    """Where pods could go: all nodes, with the room that the pods of all namespaces have left."""

    nodes: Sequence[Node] | None = None
    """None if they were not all read."""
    sees_pods: bool = False
    """If false, the nodes look empty because their pods were not all read."""
    anti_affinities: tuple[Selector, ...] = ()
    """The selectors of the pods that some bound pod refuses as neighbours."""
    warnings: tuple[ReportWarning, ...] = ()


class ClusterState(Struct, frozen=True, kw_only=True):
    """The jobs, pods and nodes of a namespace or of the cluster, before any sample is joined to them."""

    context: str
    current_jobs: Sequence[Job]
    archived_jobs: Sequence[Job] = ()
    """The finished jobs that a live view has set aside, so that it need not look at them for each frame."""
    pods: Sequence[Pod]
    nodes: Sequence[Node]
    """For one namespace, only the nodes of its GPU pods, and none if the user may not list nodes."""
    reservation_pods: Sequence[Pod] = ()
    """For one namespace, the pods outside it that hold cards for its KAI fractions."""
    namespaces: Mapping[str, Namespace] = {}
    """Empty unless a command needs their labels or owners, and may list them."""
    capacity: Capacity = Capacity()
    warnings: tuple[ReportWarning, ...] = ()

    @property
    def jobs(self) -> Sequence[Job]:
        return (*self.current_jobs, *self.archived_jobs)
