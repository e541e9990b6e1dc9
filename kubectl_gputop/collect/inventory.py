"""Builds the cluster's jobs and nodes from as few lists as a command's selection allows."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.analysis.selection import select_jobs
from kubectl_gputop.analysis.snapshot import SnapshotRequest, capacity_request
from kubectl_gputop.collect.informer import Informer, ListSpec
from kubectl_gputop.collect.informer_factory import BUILT_IN_OWNERS, InformerFactory, KindKey
from kubectl_gputop.collect.job_cache import JobCache
from kubectl_gputop.collect.list_errors import fatal_error, informer_warnings
from kubectl_gputop.discovery import events
from kubectl_gputop.discovery.api_types import PartialObjectMetadata, Unstructured, with_owner_annotations
from kubectl_gputop.discovery.claims import DRA, Claims, read_claim, read_slice
from kubectl_gputop.discovery.jobs import JobBuilder, References, find_trees
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.discovery.kueue import QueueObject, read_queue_entry
from kubectl_gputop.discovery.nodes import NodeObject, add_allocations, add_free_amounts, read_node
from kubectl_gputop.discovery.pods import PodObject, read_pod
from kubectl_gputop.discovery.resources import GpuResources, uncounted_resource_warnings
from kubectl_gputop.discovery.trees import Tree
from kubectl_gputop.discovery.workloads import (
    TRAINER,
    Workload,
    read_namespace,
    read_owner,
    read_runtime,
    read_workload,
)
from kubectl_gputop.kube.api_discovery import NAMESPACES, NODES, PODS
from kubectl_gputop.model.cluster import Capacity, ClusterState
from kubectl_gputop.model.errors import NotFoundError, UsageError, has_status
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.ownership import Namespace
from kubectl_gputop.model.pod_names import pod_prefix
from kubectl_gputop.model.pods import GPU_GROUP_LABEL, RESERVATION_NAMESPACES, Pod
from kubectl_gputop.model.queues import KUEUE, KUEUE_LABEL, KUEUE_PRIORITY_LABEL, QueueEntry
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

_COMMON_OWNERS = [kind for kind in BUILT_IN_OWNERS if kind[0]]
_PRIORITY_CLASS = "WorkloadPriorityClass"
_MAX_NAMED_NODES = 100
_MAX_LABEL_LENGTH = 63


class Inventory:
    """Knows which lists a request needs. Some are known at once; others only once the pods have shown their owners."""

    def __init__(self, factory: InformerFactory, request: SnapshotRequest, resources: GpuResources) -> None:
        selection = request.selection
        self._factory, self._selection, self._resources = factory, selection, resources
        self._requires_nodes = request.requires_nodes or selection.with_nodes or selection.narrows_nodes
        self._wants_nodes = request.wants_nodes or not selection.namespace
        self._informers: dict[KindKey, Informer[Any]] = {}
        self._owners: list[Informer[Workload]] = []
        self._references: list[Informer[Any]] = []
        self._reservations: list[Informer[Pod]] = []
        self._group_restarts: Informer[Event] | None = None
        self._owner_key, self._with_scheduling = request.owner_key, request.with_scheduling
        self._with_owners = partial(with_owner_annotations, site_key=request.owner_key)
        self._pods: ListSpec[Pod] = ListSpec(PODS, self._with_owners(PodObject), partial(read_pod, resources))
        self._read_pod_set = resources.pod_set
        if request.with_scheduling:
            from kubectl_gputop.discovery.demands import DemandReader, SchedulingPodObject

            demands = DemandReader(resources)
            read = demands.pod if selection.job_name else demands.occupant
            self._pods = ListSpec(PODS, self._with_owners(SchedulingPodObject), read)
            self._read_pod_set = demands.listed_pod_set
        # Quotas and queues can refuse a job without a look at any pod.
        self._requires_pods = bool(selection.job_name) or not request.with_scheduling
        self._wants_namespaces = request.with_namespaces or bool(selection.owner or request.owner_key)

    def start(self) -> None:
        """Start the lists that every cluster needs."""
        self._open(self._pods)
        if self._requires_nodes or self._wants_nodes:
            self._open_nodes()
        if self._requires_pods:
            self._open_owners(_COMMON_OWNERS)
        if self._wants_namespaces:
            self._namespaces()
        self._factory.start()

    def informers(self) -> list[Informer[Any]]:
        """Return the lists that `state` has needed so far."""
        return [*self._informers.values(), *self._reservations, *filter(None, [self._group_restarts])]

    def whole_cluster(self, state: ClusterState) -> ClusterState:
        """Return the state in which pods are placed. That is `state` itself, unless a namespace's job awaits nodes."""
        selection = self._selection
        if not (self._with_scheduling and selection.namespace):
            return state
        try:
            if not any(job.awaits_nodes for job in select_jobs(state.jobs, state.nodes, selection)):
                return state
        except NotFoundError:  # The command reports it, or looks for a deleted job.
            return state
        inventory = Inventory(self._factory, capacity_request(self._owner_key), self._resources)
        inventory.start()
        return inventory.state()

    def revision(self) -> int:
        """Return a number that changes whenever `state` would give another answer."""
        self._factory.finish_discovery()
        self._open_owners(KINDS)
        self._resource_slices()
        # An informer that was just opened counts, so that `state` is asked and waits for its list.
        return self._factory.discovery_revision + sum(1 + informer.revision for informer in self.informers())

    def state(self, cache: JobCache | None = None) -> ClusterState:
        context = self._factory.client.context
        if not self._requires_pods and self._informers["", "Pod"].items() is None:
            capacity = self._capacity(self._nodes([]), [])
            return ClusterState(context=context, current_jobs=(), pods=(), nodes=(), capacity=capacity)
        self._open_owners(_COMMON_OWNERS)
        self.revision()
        cache = cache or JobCache(archives=False)  # A command that runs once has no next frame to save for.
        pods = self._required_items(self._informers["", "Pod"])
        jobs, references = self._build_jobs(pods, cache)
        slices = _items(self._resource_slices()) if self._selection.with_nodes else None
        nodes = add_allocations(self._nodes(pods), pods, slices, references.claims)
        state = ClusterState(
            context=context,
            current_jobs=jobs,
            archived_jobs=tuple(cache.archive.jobs.values()),
            pods=pods,
            reservation_pods=self._reservation_pods(pods),
            nodes=nodes,
            namespaces=references.namespaces,
            capacity=self._capacity(nodes, pods),
            warnings=tuple(self._warnings(nodes, pods)),
        )
        self._check_kind(state)
        return state

    def _build_jobs(self, pods: list[Pod], cache: JobCache) -> tuple[list[Job], References]:
        while True:
            current_pods, workloads = cache.archive.exclude_from(pods, self._workloads())
            trees, missing_kinds = find_trees(current_pods, workloads, self._selection.job_name)
            if not self._open_owners(missing_kinds):
                break
        self._node_informer(pods)  # This list can go on while the others are awaited.
        revision = sum(informer.revision for informer in self._references)
        references = self._referenced_objects(current_pods, workloads, trees)
        revision += len(self._references)  # A kind that was just installed changes them too.
        if cache.expire(revision):  # The objects of the archived jobs were left out above.
            return self._build_jobs(pods, cache)
        jobs = cache.build(trees, JobBuilder(references, self._resources, self._owner_key))
        return self._with_group_restarts(self._with_event_reasons(jobs)) if self._requires_pods else jobs, references

    def _workloads(self) -> list[Workload]:
        return [workload for informer in self._owners for workload in informer.items() or ()]

    def _nodes(self, pods: list[Pod]) -> list[Node]:
        if not (informer := self._node_informer(pods)):
            return []
        return self._required_items(informer) if self._requires_nodes else informer.items() or []

    def _capacity(self, nodes: list[Node], pods: list[Pod]) -> Capacity:
        """Return the room on the nodes. A list with a malformed object counts as unread, since its sums are wrong."""
        if self._selection.namespace or not self._with_scheduling:
            return Capacity()
        informers = self._informers["", "Node"], self._informers["", "Pod"]
        sees_nodes, sees_pods = (informer.listed and not informer.malformed for informer in informers)
        bound = [pod for pod in pods if pod.is_allocated] if sees_pods else []
        return Capacity(
            nodes=add_free_amounts(nodes, bound) if sees_nodes else None,
            sees_pods=sees_pods,
            anti_affinities=tuple({selector for pod in bound for selector in pod.demand.anti_affinity}),
            warnings=tuple(informer_warnings(informers)),
        )

    def _pods_of_named_job(self, pods: list[Pod]) -> list[Pod]:
        """Guess by name which pods a job has, before it is built or where it has no GPUs that we count."""
        name = self._selection.job_name
        return [pod for pod in pods if pod_prefix(name) in pod.name] if name else pods

    def _open(self, spec: ListSpec[Any]) -> Informer[Any]:
        informer = self._factory.informer(spec, self._selection.namespace)
        self._informers[spec.resource.name.group, spec.resource.name.kind] = informer
        return informer

    def _namespaces(self) -> Informer[Namespace]:
        if ("", "Namespace") not in self._informers:
            only_ours = f"metadata.name={self._selection.namespace}" if self._selection.namespace else ""
            api_type = self._with_owners(PartialObjectMetadata)
            self._references.append(self._open(ListSpec(NAMESPACES, api_type, read_namespace, True, "", only_ours)))
        return self._informers["", "Namespace"]

    def _resource_slices(self) -> Informer[Any] | None:
        return self._optional_informer((DRA, "ResourceSlice"), read_slice, self._selection.with_nodes)

    def _with_event_reasons(self, jobs: list[Job]) -> list[Job]:
        """List Events only once some job waits for a reason that its objects do not give."""
        if not any(map(events.waits_without_reason, jobs)):
            return jobs
        spec = ListSpec(events.EVENTS, events.EventObject, events.read_event, field_selector=events.WARNING_EVENTS)
        return events.with_event_reasons(jobs, (self._informers.get(("", "Event")) or self._open(spec)).items() or ())

    def _with_group_restarts(self, jobs: list[Job]) -> list[Job]:
        now = self._factory.client.transport.now()
        if not any(events.may_have_recreated_groups(job, now) for job in jobs):
            return jobs
        spec = ListSpec(events.EVENTS, events.EventObject, events.read_event, field_selector=events.GROUP_RESTARTS)
        self._group_restarts = self._group_restarts or self._factory.informer(spec, self._selection.namespace)
        restarts = self._group_restarts.items() or ()
        return [events.with_group_restarts(job, restarts) for job in jobs]

    def _required_items(self, informer: Informer[Any]) -> list[Any]:
        if (items := informer.items()) is None:
            raise fatal_error(informer, self._factory.client.context)
        return items

    def _open_nodes(self, label_selector: str = "") -> Informer[Node]:
        return self._open(ListSpec(NODES, NodeObject, partial(read_node, self._resources), False, label_selector))

    def _node_informer(self, pods: list[Pod]) -> Informer[Node] | None:
        """Return the list of nodes. One namespace needs only those of its GPU pods, and can do without even these."""
        if informer := self._informers.get(("", "Node")):
            return informer
        gpu_pods = [pod for pod in pods if pod.gpu_request and pod.is_allocated]
        names = {pod.node for pod in self._pods_of_named_job(gpu_pods) or gpu_pods if pod.node}
        if not names:
            return None
        if not self._factory.watch and len(names) <= _MAX_NAMED_NODES and max(map(len, names)) <= _MAX_LABEL_LENGTH:
            informer = self._open_nodes(f"kubernetes.io/hostname in ({','.join(sorted(names))})")
            nodes = informer.items()
            if nodes is None or names <= {node.name for node in nodes}:
                return informer
        return self._open_nodes()

    def _reservation_pods(self, pods: list[Pod]) -> list[Pod]:
        """List KAI's reservation pods for a namespace with fractions. If that is refused, their usage is unknown."""
        if self._selection.namespace and not self._reservations and any(pod.gpu_groups for pod in pods):
            spec = ListSpec(PODS, PodObject, partial(read_pod, self._resources), False, GPU_GROUP_LABEL)
            self._reservations = [self._factory.informer(spec, namespace) for namespace in RESERVATION_NAMESPACES]
        return [pod for informer in self._reservations for pod in informer.items() or ()]

    def _open_owners(self, kinds: Iterable[KindKey]) -> bool:
        """List those of these kinds that are served and not yet listed, and tell whether there were any."""
        before = len(self._owners)
        for kind in kinds:
            if kind in self._informers or not (resource := self._factory.resource_of(kind)):
                continue
            if adapter := KINDS.get(kind):
                name = replace(resource.name, short=(*resource.name.short, *adapter.name.short))
                read = partial(read_workload, self._read_pod_set, adapter, name)
                spec = ListSpec(resource, self._with_owners(Unstructured), read)
            else:
                api_type = self._with_owners(PartialObjectMetadata)
                spec = ListSpec(resource, api_type, partial(read_owner, resource.name), metadata_only=True)
            self._owners.append(self._open(spec))
        return len(self._owners) > before

    def _optional_informer(
        self, kind: KindKey, convert: Callable[[Any], Any], wanted: bool, api_type: type[Any] = Unstructured
    ) -> Informer[Any] | None:
        """Start a list that only some clusters need."""
        if wanted and kind not in self._informers and (resource := self._factory.resource_of(kind)):
            self._references.append(self._open(ListSpec(resource, api_type, convert)))
        return self._informers.get(kind)

    def _referenced_objects(
        self, pods: list[Pod], workloads: list[Workload], trees: list[tuple[str, Tree]]
    ) -> References:
        """List DRA claims, training runtimes and Kueue's Workloads, each only if some job refers to one."""
        uses_claims = any(pod.gpu_request.claims for pod in pods) or any(
            pod_set.gpu_request.claims for workload in workloads for pod_set in workload.pod_sets or ()
        )
        runtime_refs = [workload.runtime_ref for workload in workloads if workload.runtime_ref]
        uses_local_runtime = any(namespace for namespace, _ in runtime_refs)
        uses_kueue = any(KUEUE_LABEL in member.labels for _, tree in trees for member in tree)
        claims = self._optional_informer((DRA, "ResourceClaim"), read_claim, uses_claims)
        templates = self._optional_informer((DRA, "ResourceClaimTemplate"), read_claim, uses_claims)
        runtimes = (
            self._optional_informer((TRAINER, "TrainingRuntime"), read_runtime, uses_local_runtime),
            self._optional_informer((TRAINER, "ClusterTrainingRuntime"), read_runtime, bool(runtime_refs)),
        )
        queue = self._optional_informer((KUEUE, "Workload"), read_queue_entry, uses_kueue, QueueObject)
        all_runtimes = [runtime for informer in runtimes for runtime in _items(informer) or ()]
        # Kubeflow's profiles name their owner on the namespace.
        wants_namespaces = self._wants_namespaces or self._factory.resource_of(("kubeflow.org", "Profile"))
        namespaces = {item.name: item for item in self._namespaces().items() or ()} if wants_namespaces else {}
        entries = _items(queue)
        priority_classes = self._priority_classes(trees, entries) if queue and entries is not None else None
        all_claims = Claims(_items(claims), _items(templates))
        return References(all_claims, all_runtimes, entries or (), namespaces, priority_classes)

    def _priority_classes(self, trees: list[tuple[str, Tree]], entries: list[QueueEntry]) -> list[str] | None:
        admitted = {uid for entry in entries for uid in entry.job_uids}
        wanted = any(
            KUEUE_PRIORITY_LABEL in tree.member.labels and not any(member.uid in admitted for member in tree)
            for _, tree in trees
        )
        informer = self._optional_informer((KUEUE, _PRIORITY_CLASS), read_namespace, wanted, PartialObjectMetadata)
        return [item.name for item in informer.items() or ()] if informer and informer.items() is not None else None

    def _check_kind(self, state: ClusterState) -> None:
        spelling, api_discovery = self._selection.kind, self._factory.api_discovery
        if not spelling or not api_discovery:
            return
        known = (PODS.name, *(adapter.name for adapter in KINDS.values()), *(job.kind for job in state.jobs))
        if not any(kind.matches(spelling) for kind in known) and not api_discovery.knows(spelling):
            served = sorted({"pod", *(informer.resource.name.kind.lower() for informer in self._owners)})
            raise UsageError(f'the server has no kind "{spelling}". Its job kinds are {join_truncated(served, 30)}.')

    def _warnings(self, nodes: list[Node], pods: list[Pod]) -> list[ReportWarning]:
        # A user of one namespace is not expected to see nodes. Events, namespaces and priorities only add detail.
        warnings = informer_warnings(
            informer
            for informer in self._informers.values()
            if informer.resource not in (events.EVENTS, NAMESPACES)
            and informer.resource.name.kind != _PRIORITY_CLASS
            and not (self._selection.namespace and informer.resource == NODES and has_status(informer.error, 403))
        )
        if malformed := [f"{workload.kind}/{workload.name}" for workload in self._workloads() if workload.malformed]:
            message = f"cannot read the spec of {join_truncated(malformed)}; only its pods are counted."
            warnings.append(ReportWarning(WarningCode.MALFORMED, message))
        if error := self._factory.discovery_error:
            warnings.append(ReportWarning(WarningCode.DISCOVERY_FAILED, f"custom job kinds are left out: {error}"))
        is_narrowed = self._selection.namespace or self._selection.job_name
        return [*warnings, *uncounted_resource_warnings([] if is_narrowed else nodes, self._pods_of_named_job(pods))]


def _items(informer: Informer[Any] | None) -> list[Any] | None:
    """Return the items. A list that nobody needed is empty, and one that failed is None."""
    return informer.items() if informer else []
