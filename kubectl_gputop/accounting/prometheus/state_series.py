"""Reads from kube-state-metrics' series when each pod was bound, what it requested, and whose it was."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from kubectl_gputop.accounting import listed_pods
from kubectl_gputop.accounting.listed_pods import Controller, ListedPod, page_label, pod_and_uid, pod_label_of
from kubectl_gputop.accounting.prometheus.chunk_queries import Chunk, SeriesSelector, pod_scopes
from kubectl_gputop.accounting.time_intervals import intersect, union
from kubectl_gputop.accounting.windows import LabelSet, PodLabel, SeriesByWindow
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.ledger import Interval, LedgerQuery

_REQUESTS = "kube_pod_container_resource_requests"
_INIT_REQUESTS = "kube_pod_init_container_resource_requests"
_OWNER = "kube_pod_owner"
_GRACE_SECONDS = 30
_PARENTS = {"ReplicaSet": ("kube_replicaset_owner", "replicaset"), "Job": ("kube_job_owner", "job_name")}


class KubeStateReader:
    """Gathers the listed pods chunk by chunk, newest first. To read a chunk again changes nothing."""

    def __init__(self, query: LedgerQuery, matchers: tuple[str, ...]) -> None:
        self._query, self._matchers = query, matchers
        self._is_gpu = f"resource=~{promql.quote(listed_pods.resource_pattern(query.gpu_resources))}"
        self.gpu_requests = self._selector(_REQUESTS, self._is_gpu)
        self.node_capacity = self._selector("kube_node_status_capacity", self._is_gpu)
        self.any_series = [self.node_capacity, self._selector("kube_node_info"), self._selector(_REQUESTS)]
        self.namespace_labels: dict[str, dict[str, str]] = {}
        self._pods: dict[tuple[PodKey, str | None], ListedPod] = {}
        self._parents: dict[tuple[str, Controller], tuple[Controller, ...]] = {}

    def pods(self) -> Iterator[ListedPod]:
        """Yield the pods that have been read, each with its whole chain of controllers."""
        for pod in self._pods.values():
            parents = self._parents.get((pod.pod[0], pod.owners[0])) if pod.owners else ()
            yield replace(pod, owners=pod.owners and pod.owners + (parents or ()), has_all_owners=parents is not None)

    def read_requests(self, chunk: Chunk) -> list[ListedPod]:
        """Read and return the pods that were bound with a request for GPUs."""
        pods: dict[tuple[PodKey, str | None], ListedPod] = {}
        for metric in (_REQUESTS, _INIT_REQUESTS):
            for scope in pod_scopes(self._query, [("namespace", "pod")]):
                selector = self._selector(metric, self._is_gpu, scope)
                pods |= {(pod.pod, pod.uid): pod for pod in self._read_amounts(chunk, selector)}
        self._read_details(chunk, pods.values())
        return list(pods.values())

    def _read_amounts(self, chunk: Chunk, selector: SeriesSelector) -> Iterator[ListedPod]:
        if not (counts := chunk.counts(selector)).counts:
            return
        amounts, requests = chunk.maxima(selector), listed_pods.bound_requests(counts.counts, self._query)
        names = {key: pod_label_of(labels) for key, labels in requests.items() if 0 < amounts.get(key, 0) < math.inf}
        for key, intervals in chunk.presence(selector, counts, names).items():
            labels = requests[key]
            pod = self._add_listed(labels, intervals)
            pod.node = page_label(labels, "node")
            containers = pod.containers if selector.metric == _REQUESTS else pod.init_containers
            containers.setdefault(page_label(labels, "container"), {})[labels["resource"]] = amounts[key]
            yield pod

    def read_others(self, chunk: Chunk, wanted: set[PodKey]) -> None:
        """Read the pods that have a device without a request for one, as with DRA."""
        if not wanted or not chunk.has_series(self._selector(_OWNER)):
            return
        pods, requesting = {}, {identity for identity, pod in self._pods.items() if pod.node}
        for label in ("pod", "exported_pod"):
            for selector in self._selector(_OWNER).narrowed((label, name) for _, name in wanted):
                counts = chunk.counts(selector)
                identities = {key: pod_and_uid(dict(key)) for key in counts.counts}
                names = {
                    key: (label, pod[1])
                    for key, (pod, uid) in identities.items()
                    if pod in wanted and (pod, uid) not in requesting
                }
                for key, intervals in chunk.presence(selector, counts, names).items():
                    pods[identities[key]] = self._add_listed(dict(key), intervals)
        self._read_details(chunk, pods.values())

    def _selector(self, metric: str, *matchers: str) -> SeriesSelector:
        return SeriesSelector(metric, (*matchers, *self._matchers))

    def _add_listed(self, labels: Mapping[str, str], intervals: list[Interval]) -> ListedPod:
        name, uid = pod_and_uid(labels)
        pod = self._pods.setdefault((name, uid), ListedPod(pod=name, uid=uid))
        pod.listed, pod.pod_label = union([*pod.listed, *intervals]), pod_label_of(labels)
        return pod

    def _describe(
        self, chunk: Chunk, metric: str, pods: Iterable[ListedPod], *matchers: str
    ) -> list[tuple[ListedPod, dict[str, str]]]:
        """Return the labels of these pods' series of a metric, each with its pod."""
        label_sets = chunk.label_sets(self._selector(metric, *matchers).narrowed(pod.pod_label for pod in pods))
        return [(pod, labels) for labels in label_sets if (pod := self._pods.get(pod_and_uid(labels)))]

    def _read_details(self, chunk: Chunk, pods: Collection[ListedPod]) -> None:
        self._read_endings(chunk, pods)
        self._read_controllers(chunk, pods)
        with_init = (pod for pod in pods if pod.init_containers)
        for pod, labels in self._describe(
            chunk, "kube_pod_init_container_info", with_init, 'restart_policy=~"[Aa]lways"'
        ):
            pod.sidecars.add(page_label(labels, "container"))
        if self._query.keys:
            self._read_labels(chunk, pods, self._query.keys)
            self._read_job_labels(chunk, pods, self._query.keys)
        if self._query.with_changes:
            self._read_reasons(chunk, [pod for pod in pods if pod.outcome == "Failed"])

    def _read_reasons(self, chunk: Chunk, failed: Collection[ListedPod]) -> None:
        """Read why pods failed. The kubelet also calls a pod Failed that it has stopped because it is being deleted."""
        for metric in ("kube_pod_container_status_terminated_reason", "kube_pod_status_reason"):
            for selector in self._selector(metric, 'reason!~"(?i)Completed|Error"').narrowed(
                pod.pod_label for pod in failed
            ):
                for labels in (dict(key) for key, value in chunk.maxima(selector).items() if value == 1):
                    if pod := self._pods.get(pod_and_uid(labels)):
                        pod.reason = labels.get("reason")
        for selector in self._selector("kube_pod_deletion_timestamp").narrowed(pod.pod_label for pod in failed):
            for key, deadline in chunk.maxima(selector).items():
                pod = self._pods.get(pod_and_uid(dict(key)))
                if pod and pod.outcome == "Failed" and not pod.reason and deadline <= pod.ended_at + _GRACE_SECONDS:
                    pod.outcome = None

    def _read_job_labels(self, chunk: Chunk, pods: Collection[ListedPod], keys: tuple[str, ...]) -> None:
        """Give each pod the labels that its Job had when the pod began. Several people may use one name in turn."""
        by_job = defaultdict(list)
        for pod in pods:
            if pod.owners and pod.owners[0][0] == "Job":
                by_job[pod.pod[0], pod.owners[0][1]].append(pod)
        for selector in self._selector("kube_job_labels").narrowed(("job_name", name) for _, name in by_job):
            counts = chunk.counts(selector)
            values = {key: listed_pods.values_of(dict(key), "label_", keys) for key in counts.counts}
            names = {key: ("job_name", dict(key)["job_name"]) for key in values if values[key]}
            for key, intervals in chunk.presence(selector, counts, names).items():
                for pod in by_job[page_label(dict(key), "namespace"), names[key][1]]:
                    if intersect(intervals, [(pod.listed[0][0] + 1, pod.listed[0][0] + 2)]):
                        pod.job_labels = values[key]

    def _read_endings(self, chunk: Chunk, pods: Iterable[ListedPod]) -> None:
        """Read when and how each pod ended. It keeps its requests until it is deleted, but holds nothing from then."""
        phases = self._selector("kube_pod_status_phase", 'phase=~"Succeeded|Failed|succeeded|failed"')
        first_windows: SeriesByWindow = defaultdict(set)
        names: dict[LabelSet, PodLabel] = {}
        for selector in phases.narrowed(pod.pod_label for pod in pods):
            for key, row in chunk.over_time("max_over_time", selector, " == 1").items():
                if row and (pod := self._pods.get(pod_and_uid(dict(key)))):
                    first_windows[min(row)].add(key)
                    names[key] = pod.pod_label
        for key, _, points in chunk.samples(phases, first_windows, names):
            pod = self._pods[pod_and_uid(dict(key))]
            if (ended_at := min((time for time, value in points if value == 1), default=math.inf)) < pod.ended_at:
                pod.ended_at, pod.outcome = ended_at, dict(key)["phase"].title()

    def _read_controllers(self, chunk: Chunk, pods: Collection[ListedPod]) -> None:
        for pod, labels in self._describe(chunk, _OWNER, (pod for pod in pods if pod.owners is None)):
            pod.owners = pod.owners or listed_pods.controllers_of(labels)
        unknown = {(pod.pod[0], pod.owners[0]) for pod in pods if pod.owners} - self._parents.keys()
        for kind, (metric, label) in _PARENTS.items():
            names = ((label, name) for _, (owner_kind, name) in unknown if owner_kind == kind)
            for labels in chunk.label_sets(self._selector(metric).narrowed(names)):
                key = page_label(labels, "namespace"), (kind, labels.get(label, ""))
                self._parents[key] = self._parents.get(key) or listed_pods.controllers_of(labels)

    def _read_labels(self, chunk: Chunk, pods: Collection[ListedPod], keys: tuple[str, ...]) -> None:
        for pod, labels in self._describe(chunk, "kube_pod_labels", (pod for pod in pods if not pod.labels)):
            pod.labels = listed_pods.values_of(labels, "label_", keys) | pod.labels
        for pod, labels in self._describe(chunk, "kube_pod_annotations", (pod for pod in pods if not pod.annotations)):
            pod.annotations = listed_pods.values_of(labels, "annotation_", keys) | pod.annotations
        if any(pod.pod[0] not in self.namespace_labels for pod in pods):
            for labels in chunk.label_sets([self._selector("kube_namespace_labels")]):
                if values := listed_pods.values_of(labels, "label_", keys):
                    self.namespace_labels.setdefault(page_label(labels, "namespace"), values)
