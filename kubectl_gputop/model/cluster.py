"""The cluster as Kubernetes alone describes it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.ownership import Namespace
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.warnings import ReportWarning


class ClusterState(Struct, frozen=True, kw_only=True):
    """The jobs, pods and nodes of a namespace or of the cluster, before any sample is joined to them."""

    context: str
    jobs: Sequence[Job]
    settled_count: int = 0
    """This many jobs at the end of `jobs` are known to have finished and to hold nothing."""
    pods: Sequence[Pod]
    nodes: Sequence[Node]
    """For one namespace, only the nodes of its GPU pods, and none if the user may not list nodes."""
    reservation_pods: Sequence[Pod] = ()
    """For one namespace, the pods outside it that hold cards for its KAI fractions."""
    namespaces: Mapping[str, Namespace] = {}
    """Empty unless a command needs their labels or owners, and may list them."""
    warnings: tuple[ReportWarning, ...] = ()

    @property
    def unsettled_jobs(self) -> Sequence[Job]:
        return self.jobs[: len(self.jobs) - self.settled_count]
