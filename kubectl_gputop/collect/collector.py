"""Asks Kubernetes and the metrics source at the same time, and joins their answers into a Snapshot."""

from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kubectl_gputop.analysis.samples import SampleIndex
from kubectl_gputop.analysis.selection import scrape_targets
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest, build_snapshot
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.collect.inventory import Inventory
from kubectl_gputop.collect.pod_metrics import WithPodMetrics
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.metrics.source import MetricsSource, NoSource
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.errors import GputopError, NotFoundError, UsageError
from kubectl_gputop.model.samples import Metrics, Targets
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import spawn

if TYPE_CHECKING:
    from kubectl_gputop.model.lookups import Lookups


class Collector:
    """Fetches what one SnapshotRequest needs. Use it in a `with` block, which starts the lists and ends any watches."""

    def __init__(
        self, factory: InformerFactory, source: MetricsSource, request: SnapshotRequest, resources: GpuResources
    ) -> None:
        self.factory, self.request, self._any_source = factory, request, source
        self.inventory = Inventory(factory, request, resources)
        self.source = NoSource() if request.needs is None else source
        self.history = WithPodMetrics(self.source, factory.client)

    def __enter__(self) -> "Collector":
        self.inventory.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.factory.close()

    @cached_property
    def lookups(self) -> "Lookups":
        from kubectl_gputop.collect.lookups import ClusterLookups

        return ClusterLookups(self.factory, self._any_source)

    def now(self) -> float:
        return self.factory.client.transport.now()

    def snapshot(self) -> Snapshot:
        """Fetch a snapshot. Without the pods that raises GputopError, and without samples it carries a warning."""
        pending_state = spawn(self.inventory.state)
        pending_samples = spawn(self.read_samples, pending_state)
        state = pending_state.result()
        cluster = self.inventory.whole_cluster(state)
        try:
            samples = pending_samples.result()
        except UsageError:
            raise
        except GputopError as error:
            samples = self.no_samples(error)
        return replace(build_snapshot(state, samples, self.now()), cluster=cluster)

    def read_samples(self, state: Future[ClusterState]) -> SampleIndex:
        targets = spawn(self._targets, state)
        return SampleIndex(self.source.read(self.request.metrics_request, targets), self.now())

    def _targets(self, state: Future[ClusterState]) -> Targets:
        try:
            return scrape_targets(state.result(), self.request.selection)
        except NotFoundError:  # The command reports it, or waits for the job to appear. The source has not failed.
            return Targets()

    def no_samples(self, error: GputopError) -> SampleIndex:
        warning = ReportWarning(WarningCode.NO_METRICS, f"GPU usage is unknown: {error}")
        return SampleIndex(Metrics(warnings=(warning,), error=error), self.now())
