"""Answers the `Lookups` of `why` and `fit` from the API server and the metrics source."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from kubectl_gputop.analysis.samples import SampleIndex
from kubectl_gputop.analysis.selection import Selection, scrape_targets
from kubectl_gputop.analysis.snapshot import build_snapshot
from kubectl_gputop.analysis.view import select
from kubectl_gputop.collect.informer_factory import InformerFactory, KindKey
from kubectl_gputop.collect.list_errors import forbidden_warning, scope_in_words
from kubectl_gputop.discovery import kueue
from kubectl_gputop.discovery import queues as readers
from kubectl_gputop.discovery.api_types import (
    ApiStruct,
    ObjectMeta,
    PartialObjectMetadata,
    Unstructured,
    kind_of,
    strictly,
    with_owner_annotations,
)
from kubectl_gputop.discovery.claims import DRA, read_slice
from kubectl_gputop.discovery.events import EVENTS, EventObject, read_event
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.discovery.pods import PodObject, read_pod
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.discovery.states import by_conditions
from kubectl_gputop.discovery.workloads import TRAINER, read_namespace, read_runtime, read_trainer_progress
from kubectl_gputop.http.transport import DECODE_ERRORS, decode_reply, unexpected_reply
from kubectl_gputop.kube.api_discovery import NAMESPACES, PODS, Resource, segment
from kubectl_gputop.kube.client import Listing
from kubectl_gputop.kube.dry_run import create_dry
from kubectl_gputop.kube.logs import LIMIT_BYTES, read_tail
from kubectl_gputop.metrics.source import MetricsSource, WithoutLedger
from kubectl_gputop.model import queues
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.errors import GputopError, UsageError, has_status
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.jobs import GroupKind, Job, Status
from kubectl_gputop.model.lookups import DryRun, ExecResult, IdleJobs
from kubectl_gputop.model.ownership import Namespace
from kubectl_gputop.model.pods import Pod, StopReason
from kubectl_gputop.model.queues import KAI, KUEUE, VOLCANO
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.samples import Metrics, MetricsRequest
from kubectl_gputop.model.units import MIB, join_truncated
from kubectl_gputop.model.vitals import Progress
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.exemptions import apply_exemptions
from kubectl_gputop.rules.idle import IDLE, judge_idleness
from kubectl_gputop.rules.rule import CannotTell
from kubectl_gputop.threads import spawn

R = TypeVar("R")

_RESOURCE_QUOTAS = Resource(GroupKind("", "ResourceQuota", "resourcequotas"))
_LIMIT_RANGES = Resource(GroupKind("", "LimitRange", "limitranges"))
_CONFIG_MAPS = Resource(GroupKind("", "ConfigMap", "configmaps"))
_PRIORITY_CLASSES = Resource(GroupKind("scheduling.k8s.io", "PriorityClass", "priorityclasses"), namespaced=False)
_VISIBLE_QUEUES = GroupKind(f"visibility.{KUEUE}", "LocalQueue", "localqueues")


class _PendingWorkload(ApiStruct, frozen=True):
    metadata: ObjectMeta
    position_in_cluster_queue: int = 0


class _PendingWorkloads(ApiStruct, frozen=True):
    items: tuple[_PendingWorkload, ...] | None = None


class ClusterLookups:
    """The `Lookups` of one command, whose methods are described there."""

    def __init__(self, factory: InformerFactory, source: MetricsSource) -> None:
        self._factory, self._client, self._source = factory, factory.client, source
        self._warnings: dict[str, ReportWarning] = {}
        self._samples_header: Header | None = None
        self._lists: dict[object, Any] = {}

    def warn(self, *warnings: ReportWarning) -> None:
        self._warnings |= {warning.message: warning for warning in warnings}

    def completed(self, header: Header) -> Header:
        if samples := self._samples_header:
            header = replace(header, source=samples.source, sample_age_seconds=samples.sample_age_seconds)
        return header.with_warnings(*(warning for warning in self._warnings.values() if warning not in header.warnings))

    def is_served(self, group: str, kind: str) -> bool | None:
        return bool(self._resource_of((group, kind))) or (None if self._factory.discovery_error else False)

    def namespace(self, name: str) -> Namespace | None:
        with contextlib.suppress(GputopError):
            transport = self._client.transport
            content = transport.request(f"{NAMESPACES.path(None)}/{segment(name)}")
            return read_namespace(decode_reply(transport, content, PartialObjectMetadata, "a namespace"))
        return None

    def limit_ranges(self, namespace: str) -> list[queues.LimitRange] | None:
        limit_ranges = self._list(_LIMIT_RANGES, namespace, readers.read_limit_range)
        return None if limit_ranges is None else [entry for entries in limit_ranges for entry in entries]

    def priority_classes(self, of_kueue: bool = False) -> list[queues.PriorityClass] | None:
        kind = (KUEUE, "WorkloadPriorityClass") if of_kueue else _PRIORITY_CLASSES
        return self._list(kind, None, readers.read_priority_class, readers.PriorityClassObject)

    def dry_run(self, manifest: dict[str, Any], namespace: str) -> DryRun:
        group, kind = kind_of(manifest)
        if not (resource := PODS if (group, kind) == ("", "Pod") else self._resource_of((group, kind))):
            return DryRun(failure=f"the kind {kind} was not found")
        version = str(manifest.get("apiVersion")).rpartition("/")[2]
        return create_dry(self._client.transport, replace(resource, version=version), namespace, manifest)

    def has_autoscaler_status(self) -> bool:
        only_status = "metadata.name=cluster-autoscaler-status"
        with contextlib.suppress(GputopError):
            maps = self._client.list(
                _CONFIG_MAPS, "kube-system", PartialObjectMetadata, str, True, fieldSelector=only_status
            )
            return bool(maps.items)
        return False

    def gpu_samples(self, cluster: ClusterState) -> Metrics | None:
        request, now = MetricsRequest(by_node=True, with_memory=False), self._client.transport.now
        try:
            metrics = self._source.read(request, spawn(scrape_targets, cluster, Selection(with_nodes=True)))
        except UsageError:
            raise
        except GputopError as error:
            self.warn(
                ReportWarning(WarningCode.NO_METRICS, f"the exporters' series are unknown: {error}", partial=False)
            )
            return None
        fresh = [sample for samples in SampleIndex(metrics, now()).by_card.values() for sample in samples]
        if fresh:
            age = now() - min(sample.device.sampled_at or now() for sample in fresh)
            self._samples_header = Header(now=now(), source=metrics.source, sample_age_seconds=age)
        return replace(metrics, samples=tuple(fresh))

    def events(self, namespace: str | None, field_selector: str = "") -> list[Event] | None:
        filters = {"fieldSelector": field_selector} if field_selector else {}
        events = self._list(EVENTS, namespace, read_event, EventObject, **filters)
        return events and sorted(events, key=lambda event: -(event.time or 0))

    def log_tail(self, pod: Pod, container: str | None, previous: bool, is_optional: bool = False) -> str | None:
        read = partial(read_tail, self._client, pod.namespace, pod.name, container, previous)
        tail = self._attempt(f"get pods/log in namespace {pod.namespace}", read, is_optional)
        if tail and tail.shortened and not is_optional:
            message = f"some logs have very long lines, and at most {LIMIT_BYTES // MIB} MiB of each were read."
            self.warn(ReportWarning(WarningCode.LOGS_PARTIAL, message))
        # A kubelet that has lost a log answers with nothing, or with a sentence that has no timestamp.
        return tail.text if tail and tail.has_end and tail.text[:1].isdigit() else None

    def why_no_logs(self) -> str:
        codes = {warning.code for key, warning in list(self._warnings.items()) if key.startswith("get pods/log")}
        if WarningCode.FORBIDDEN in codes:
            return "you may not get pods/log"
        return "the request failed" if codes else "the kubelet has none"

    def trainer_progress(self, job: Job, now: float) -> Progress | None:
        read, name = partial(read_trainer_progress, now), f"metadata.name={job.name}"
        return next(iter(self._list((TRAINER, "TrainJob"), job.namespace, read, fieldSelector=name) or ()), None)

    def execute(self, pod: Pod, container: str | None, command: Sequence[str]) -> ExecResult:
        return self._client.execute(pod.key, container, command)

    def failed_pods(self, node: str) -> list[Pod] | None:
        api_type, read = with_owner_annotations(PodObject, None), partial(read_pod, GpuResources())
        return self._list(PODS, None, read, api_type, fieldSelector=f"spec.nodeName={node},status.phase=Failed")

    def stop_reason(self, job: Job) -> StopReason | None:
        kind = job.kind.group, job.kind.kind
        if not job.kind.group or kind in KINDS:
            return None
        owners = self._list(kind, job.namespace, _stop_reason_by_uid, fieldSelector=f"metadata.name={job.name}")
        return dict(owners or ()).get(job.uid or "")

    def resource_quotas(self, namespace: str) -> list[queues.ResourceQuota] | None:
        return self._list(_RESOURCE_QUOTAS, namespace, readers.read_resource_quota)

    def queue_entries(self, namespace: str | None) -> list[queues.QueueEntry] | None:
        return self._list((KUEUE, "Workload"), namespace, kueue.read_queue_entry, kueue.QueueObject)

    def queue_position(self, namespace: str, entry: queues.QueueEntry) -> int | None:
        transport, workloads = self._client.transport, self._resource_of((KUEUE, "Workload"))
        if workloads is None:
            return None

        def read() -> tuple[_PendingWorkload, ...] | None:
            path = Resource(_VISIBLE_QUEUES, workloads.version).path(namespace)
            content = transport.request(f"{path}/{segment(entry.queue or '')}/pendingworkloads")
            try:
                return msgspec.json.decode(content, type=_PendingWorkloads).items
            except DECODE_ERRORS:
                raise unexpected_reply(transport.address, content, "a list of pending workloads") from None

        pending = self._attempt(f"get localqueues/pendingworkloads in namespace {namespace}", read) or ()
        return next((item.position_in_cluster_queue + 1 for item in pending if item.metadata.name == entry.name), None)

    def local_queues(self, namespace: str | None) -> list[queues.LocalQueue] | None:
        return self._list((KUEUE, "LocalQueue"), namespace, kueue.read_local_queue)

    def cluster_queues(self) -> list[queues.ClusterQueue] | None:
        return self._list((KUEUE, "ClusterQueue"), None, kueue.read_cluster_queue)

    def flavors(self) -> list[queues.Flavor] | None:
        return self._list((KUEUE, "ResourceFlavor"), None, kueue.read_flavor)

    def cohorts(self) -> list[queues.Cohort] | None:
        return self._list((KUEUE, "Cohort"), None, kueue.read_cohort)

    def topology_levels(self, name: str) -> list[str] | None:
        return dict(self._list((KUEUE, "Topology"), None, kueue.read_topology) or ()).get(name)

    def kai_queues(self) -> list[queues.KaiQueue] | None:
        return self._list((KAI, "Queue"), None, readers.read_kai_queue)

    def volcano_queues(self) -> list[queues.VolcanoQueue] | None:
        return self._list((VOLCANO, "Queue"), None, readers.read_volcano_queue)

    def pod_groups(self, api_group: str, namespace: str) -> list[queues.PodGroup] | None:
        return self._list((api_group, "PodGroup"), namespace, partial(readers.read_pod_group, api_group))

    def training_runtime(self, namespace: str | None, kind: str, name: str) -> dict[str, Any] | None:
        runtimes = self._list((TRAINER, kind), namespace, read_runtime)
        return next((runtime.spec for runtime in runtimes or () if runtime.name == name), None)

    def may_have_dra_gpus(self) -> bool:
        slices = self._list((DRA, "ResourceSlice"), None, read_slice)
        return slices is None or any(resource_slice.gpus for resource_slice in slices)

    def idle_jobs(self, cluster: ClusterState, node_names: Collection[str]) -> IdleJobs | None:
        if isinstance(self._source, WithoutLedger):
            return None
        selection, now = Selection(node_names=tuple(node_names), whole_jobs=True), self._client.transport.now
        try:
            request = MetricsRequest(needs=IDLE.needs, with_memory=False)
            metrics = self._source.read(request, spawn(scrape_targets, cluster, selection))
            view = select(build_snapshot(cluster, SampleIndex(metrics, now()), now()), selection)
            self._samples_header = view.header
            return _idle_jobs(RuleContext(view, self._source))
        except UsageError:
            raise
        except (GputopError, NotApplicableError) as error:
            return IdleJobs([], str(error))

    def _resource_of(self, kind: KindKey) -> Resource | None:
        self._factory.finish_discovery()
        return self._factory.resource_of(kind)

    def _list(
        self,
        kind: Resource | KindKey,
        namespace: str | None,
        read: Callable[[Any], R],
        api_type: type[Any] = Unstructured,
        **filters: str,
    ) -> list[R] | None:
        """List and convert objects, once. A malformed one may be the one that matters, so it spoils the list."""
        if not (resource := kind if isinstance(kind, Resource) else self._resource_of(kind)):
            return []
        permission = f"list {resource}{scope_in_words(resource, namespace)}"
        if (key := (permission, *filters.values())) not in self._lists:
            self._lists[key] = self._attempt(
                permission, lambda: self._client.list(resource, namespace, api_type, strictly(read), False, **filters)
            )
            if resource.namespaced and namespace is None:
                self._warnings.pop(permission, None)
        listing: Listing[R] | None = self._lists[key]
        if listing and listing.malformed:
            message = f"some {resource} are malformed: {join_truncated(listing.malformed)}."
            self.warn(ReportWarning(WarningCode.MALFORMED, message))
        return listing.items if listing and not listing.malformed else None

    def _attempt(self, permission: str, read: Callable[[], R], is_optional: bool = False) -> R | None:
        """Return None if the read fails. `permission` is worded as in `list events in namespace a`."""
        try:
            return read()
        except GputopError as error:
            if is_optional:
                return None
            failure = ReportWarning(WarningCode.LIST_FAILED, f"cannot {permission}: {error}")
            # The same read may fail for each of many pods, and one warning is enough.
            self._warnings.setdefault(permission, forbidden_warning(permission) if has_status(error, 403) else failure)
            return None


def _stop_reason_by_uid(owner: Unstructured) -> tuple[str, StopReason | None]:
    return owner.metadata.uid, by_conditions(owner).stop_reason


def _idle_jobs(ctx: RuleContext) -> IdleJobs:
    outcomes = judge_idleness(ctx, for_days=True)
    # A job that is not yet Running is idle because it waits for its other pods. It may be the very job that asks.
    jobs = [
        replace(outcome.job, idleness=outcome.idleness)
        for outcome in outcomes
        if outcome.job.status is Status.RUNNING
        and isinstance(outcome.wholly, Finding)
        and not apply_exemptions([outcome.wholly], ctx)[0].exempted_by
    ]
    reasons = [
        warning.message for warning in ctx.view.header.warnings if warning.stale or warning in ctx.metrics.warnings
    ]
    if unseen := [outcome.job.path for outcome in outcomes if isinstance(outcome.wholly, CannotTell)]:
        reasons.append(f"{join_truncated(unseen)} could not be judged.")
    return IdleJobs(
        sorted(jobs, key=lambda job: -job.idleness.gpu_hours if job.idleness else 0), next(iter(reasons), None)
    )
