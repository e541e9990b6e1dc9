"""What Kubernetes says: the jobs and nodes, from as few lists as the question allows."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.collect.informer import Heartbeat, Informer
from kubectl_gputop.collect.problems import fatal, informer_warnings, stale_warning
from kubectl_gputop.collect.targets import ExporterPods, is_exporter
from kubectl_gputop.discovery.api_types import PartialObjectMetadata, Unstructured
from kubectl_gputop.discovery.claims import Claims, read_claim, read_slice
from kubectl_gputop.discovery.jobs import JobBuilder, Objects, find_trees
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.discovery.nodes import NodeObject, add_allocations, read_node
from kubectl_gputop.discovery.owners import Member, Tree
from kubectl_gputop.discovery.pods import PodObject, read_pod
from kubectl_gputop.discovery.queues import KUEUE_LABEL, QueueObject, read_queue_entry
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.discovery.workloads import Workload, read_owner, read_runtime, read_workload
from kubectl_gputop.kube.api_discovery import NODES, PODS, ApiDiscovery, Resource
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.model.errors import GputopError, ReportWarning, UsageError, has_status
from kubectl_gputop.model.jobs import GroupKind, Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.reports import Question
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.threads import spawn

KindKey = tuple[str, str]

# Every server has these, so their lists need not wait for discovery.
BUILT_IN = {
    **{key: Resource(adapter.name) for key, adapter in KINDS.items() if key[0] in ("apps", "batch")},
    ("apps", "ReplicaSet"): Resource(GroupKind("apps", "ReplicaSet", "replicasets", ("rs",))),
    ("", "ReplicationController"): Resource(GroupKind("", "ReplicationController", "replicationcontrollers", ("rc",))),
}
_DRA = "resource.k8s.io"
_MAX_NAMED_NODES = 100


class ClusterState(Struct, frozen=True):
    jobs: Sequence[Job]
    pods: Sequence[Pod]
    nodes: Sequence[Node] | None
    """None if they could not be read."""
    warnings: tuple[ReportWarning, ...]


class Inventory:
    def __init__(self, cluster: KubeClient, question: Question, resources: GpuResources, live: bool = False) -> None:
        self.cluster, self.question, self._resources, self._live = cluster, question, resources, live
        self._lock = threading.Lock()
        self._exporters = ExporterPods(self._open_pods, question.namespace) if question.namespace else None
        self._feeds: dict[KindKey, Informer[Any]] = {}
        self._owners: list[Informer[Workload]] = []
        self._companion_feeds: list[Informer[Any]] = []
        self._last_jobs: tuple[int, dict[tuple[str, str, str], tuple[list[Member], Job]]] = 0, {}
        self._heartbeat = Heartbeat(cluster.transport) if live else None
        self._built: tuple[int, ClusterState] | None = None
        self._pods: Informer[Pod] = self._open(PODS, PodObject, partial(read_pod, resources))
        self._discovery = spawn(ApiDiscovery, cluster.transport)
        self._catalog: ApiDiscovery | None = None
        self._catalog_error: GputopError | None = None
        self._needs_nodes = bool(
            question.hardware or question.node_selector.terms or (question.criteria and question.criteria.min_gpus)
        )
        self._nodes = self._open_nodes() if self._needs_nodes or not question.namespace else None
        self._open_owners(key for key in BUILT_IN if key[0])

    def silence(self) -> tuple[ReportWarning, ...]:
        """A stalled server's watches look like those of a quiet cluster."""
        error = self._heartbeat.error if self._heartbeat else None
        known = self._built and any(warning.stale for warning in self._built[1].warnings)
        return (stale_warning(error),) if error and not known else ()

    def _open(
        self,
        resource: Resource,
        item_type: type[Any],
        read: Callable[[Any], Any],
        bare: bool = False,
        **filters: str,
    ) -> Informer[Any]:
        feed = Informer(self.cluster, resource, self.question.namespace, item_type, read, bare, **filters)
        self._feeds[resource.name.group, resource.name.kind] = feed
        return self._followed(feed)

    def _followed(self, feed: Informer[Any]) -> Informer[Any]:
        if self._live:
            spawn(feed.run)
        return feed

    def _open_nodes(self, **filters: str) -> Informer[Node]:
        return self._open(NODES, NodeObject, partial(read_node, self._resources), False, **filters)

    def _find(self, key: KindKey) -> Resource | None:
        try:
            return BUILT_IN.get(key) or (self._catalog.find(*key) if self._catalog else None)
        except GputopError as error:
            self._catalog_error = error
            return None

    def _open_owners(self, keys: Iterable[KindKey]) -> bool:
        before = len(self._owners)
        for key in keys:
            if key not in self._feeds and (resource := self._find(key)):
                if adapter := KINDS.get(key):
                    name = replace(resource.name, short=(*resource.name.short, *adapter.name.short))
                    feed = self._open(resource, Unstructured, partial(read_workload, self._resources, adapter, name))
                else:
                    feed = self._open(resource, PartialObjectMetadata, partial(read_owner, resource.name), bare=True)
                self._owners.append(feed)
        return len(self._owners) > before

    def _companion(
        self, key: KindKey, read: Callable[[Any], Any], wanted: object, item_type: type[Any] = Unstructured
    ) -> Callable[[], list[Any] | None]:
        """Starts a list that only some clusters need. The result waits for it, and gives None if it failed."""
        if wanted and key not in self._feeds and (resource := self._find(key)):
            self._companion_feeds.append(self._open(resource, item_type, read))
        return self._feeds[key].items if key in self._feeds else list

    def _discover(self) -> None:
        if self._catalog:
            return
        try:
            self._catalog, self._catalog_error = self._discovery.result(), None
        except GputopError as error:
            self._catalog_error = error
            if self._live:
                self._discovery = spawn(ApiDiscovery, self.cluster.transport)
        self._open_owners(KINDS)

    def pods(self) -> list[Pod]:
        pods = self._pods.items()
        if pods is None:
            raise fatal(self._pods, self.cluster.context)
        return pods

    def exporters(self) -> list[Pod]:
        return self._exporters.find() if self._exporters else list(filter(is_exporter, self.pods()))

    def _open_pods(self, namespace: str | None, selector: str) -> Informer[Pod]:
        read = partial(read_pod, self._resources)
        return self._followed(Informer(self.cluster, PODS, namespace, PodObject, read, labelSelector=selector))

    def world(self) -> ClusterState:
        with self._lock:  # A source of samples may ask too, from its own thread.
            self._discover()
            changes = sum(feed.changes for feed in self._feeds.values())
            if self._built is None or self._built[0] != changes:
                self._built = changes, self._build()
            return self._built[1]

    def _build(self) -> ClusterState:
        pods = self.pods()
        while True:
            workloads = [workload for feed in self._owners for workload in feed.items() or ()]
            trees, missing_kinds = find_trees(pods, workloads, self.question.job_name)
            if not self._open_owners(missing_kinds):
                break
        members = [member for _, tree in trees for member in tree]
        if self._nodes is None:
            self._nodes = self._open_own_nodes(pods)
        changes = sum(feed.changes for feed in self._companion_feeds)
        objects, slices = self._companions(pods, workloads, any(KUEUE_LABEL in one.labels for one in members))
        jobs = self._jobs(trees, objects, changes)
        self._check_kind(jobs)
        nodes = self._nodes.items() if self._nodes else []
        if nodes is None and self._nodes and self._needs_nodes:
            raise fatal(self._nodes, self.cluster.context)
        if nodes is not None:
            nodes = add_allocations(nodes, pods, slices, objects.claims)
        return ClusterState(jobs, pods, nodes, tuple(self._warnings(workloads)))

    def _jobs(self, trees: list[tuple[str, Tree]], objects: Objects, changes: int) -> list[Job]:
        """A job is built again only if one of its objects, or a claim, runtime or queue entry, has changed."""
        builder = JobBuilder(objects, self._resources)
        before = self._last_jobs[1] if self._last_jobs[0] == changes else {}
        built = {}
        for namespace, tree in trees:
            members, key = list(tree), (namespace, tree.member.uid, tree.member.name)
            known = before.get(key)
            built[key] = known if known and known[0] == members else (members, builder.build(namespace, tree))
        self._last_jobs = changes, built
        return [job for _, job in built.values()]

    def _open_own_nodes(self, pods: list[Pod]) -> Informer[Node] | None:
        """One namespace needs only the nodes of its GPU pods, and can do without even those."""
        name = self.question.job_name
        names = {pod.node for pod in pods if pod.gpu_request and pod.node and pod.is_allocated}
        if name:
            names = {pod.node for pod in pods if pod.node in names and pod.node and name in pod.name} or names
        if not names:
            return None
        if not self._live and len(names) <= _MAX_NAMED_NODES and max(map(len, names)) < 64:
            feed = self._open_nodes(labelSelector=f"kubernetes.io/hostname in ({','.join(sorted(names))})")
            found = feed.items()
            if found is None or names <= {node.name for node in found}:
                return feed
        return self._open_nodes()

    def _companions(self, pods: list[Pod], workloads: list[Workload], queued: bool) -> tuple[Objects, list[Any]]:
        claiming = any(pod.gpu_request.claims for pod in pods) or any(
            g.gpu_request.claims for w in workloads for g in w.pod_sets or ()
        )
        training = {workload.runtime_ref for workload in workloads if workload.runtime_ref}
        local = any(reference.namespaced for reference in training)
        trainer = "trainer.kubeflow.org"
        claims = self._companion((_DRA, "ResourceClaim"), read_claim, claiming)
        templates = self._companion((_DRA, "ResourceClaimTemplate"), read_claim, claiming)
        slices = self._companion((_DRA, "ResourceSlice"), read_slice, self.question.hardware)
        runtimes = self._companion((trainer, "TrainingRuntime"), read_runtime, local)
        cluster_runtimes = self._companion((trainer, "ClusterTrainingRuntime"), read_runtime, training)
        entries = self._companion(("kueue.x-k8s.io", "Workload"), read_queue_entry, queued, QueueObject)
        all_runtimes = [*(runtimes() or ()), *(cluster_runtimes() or ())]
        return Objects(Claims(claims(), templates()), all_runtimes, entries() or ()), slices() or []

    def _check_kind(self, jobs: list[Job]) -> None:
        kind = self.question.kind
        known = (PODS.name, *(adapter.name for adapter in KINDS.values()), *(job.kind for job in jobs))
        if kind and not any(name.matches(kind) for name in known) and self._catalog and not self._catalog.knows(kind):
            served = sorted({"pod", *(feed.resource.name.kind.lower() for feed in self._owners)})
            raise UsageError(f'the server has no kind "{kind}". Its job kinds are {join_truncated(served, 30)}.')

    def _warnings(self, workloads: list[Workload]) -> list[ReportWarning]:
        # A user of one namespace is not expected to see nodes.
        optional = self._nodes if self.question.namespace else None
        feeds = [feed for feed in self._feeds.values() if not (feed is optional and has_status(feed.error, 403))]
        warnings = informer_warnings(feeds)
        if odd := [f"{one.kind}/{one.name}" for one in workloads if one.malformed]:
            warnings.append(
                ReportWarning("malformed", f"cannot read the spec of {join_truncated(odd)}; only its pods are counted.")
            )
        if self._catalog_error:
            warnings.append(ReportWarning("discovery-failed", f"custom job kinds are left out: {self._catalog_error}"))
        return warnings
