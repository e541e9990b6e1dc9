"""Reads from kube-state-metrics when each pod was bound, what it requested, and whose it was."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct

from kubectl_gputop.accounting.prometheus.devices import is_wanted
from kubectl_gputop.accounting.prometheus.duty import read_presence
from kubectl_gputop.accounting.prometheus.requests import resource_matcher, resource_type, sanitised
from kubectl_gputop.accounting.prometheus.spans import Span, spans_of, union
from kubectl_gputop.accounting.prometheus.windows import Chunk, Selection, SeriesKey, key_of, pod_scopes
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.ledger import LedgerQuery

REQUESTS = "kube_pod_container_resource_requests"
_INIT_REQUESTS = "kube_pod_init_container_resource_requests"
_OWNER = "kube_pod_owner"
_PARENTS = {"ReplicaSet": ("kube_replicaset_owner", "replicaset"), "Job": ("kube_job_owner", "job_name")}

Owner = tuple[str, str]
LifeKey = tuple[PodKey, str | None]


class PodLife(Struct, kw_only=True):
    """What kube-state-metrics says of one pod. Another pod of the same name has another uid."""

    pod: PodKey
    uid: str | None
    pod_label: str
    """`pod`, or `exported_pod`."""
    node: str | None = None
    listed: list[Span] = []
    """When it had series. One that requests GPUs counts only while it is bound."""
    ended_at: float = math.inf
    containers: dict[str, dict[str, float]] = {}
    init_containers: dict[str, dict[str, float]] = {}
    sidecars: set[str] = set()
    owners: tuple[Owner, ...] | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


def _own(labels: Mapping[str, str], name: str) -> str:
    """Prometheus renames a label of the page where the target has the same one."""
    return labels.get(f"exported_{name}") or labels.get(name, "")


def _life_key(labels: Mapping[str, str]) -> LifeKey:
    return (_own(labels, "namespace"), _own(labels, "pod")), _own(labels, "uid") or None


def _pod_label(labels: Mapping[str, str]) -> str:
    return "exported_pod" if "exported_pod" in labels else "pod"


def _controller(labels: Mapping[str, str]) -> tuple[Owner, ...]:
    kind = labels.get("owner_kind", "")
    is_controller = kind not in ("", "<none>") and labels.get("owner_is_controller") != "false"
    return ((kind, labels.get("owner_name", "")),) if is_controller else ()


def values_of(labels: Mapping[str, str], prefix: str, keys: Iterable[str]) -> dict[str, str]:
    """The values of Kubernetes' keys. Since version 2, kube-state-metrics also turns camel case into snake case."""
    values = {}
    for key in keys:
        snake_case = re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", sanitised(key)).lower()
        if value := labels.get(prefix + snake_case) or labels.get(prefix + sanitised(key)):
            values[key] = value
    return values


class KubeState:
    """Gathers the pods' lives chunk by chunk, newest first. To read a chunk again changes nothing."""

    def __init__(self, query: LedgerQuery, matchers: tuple[str, ...]) -> None:
        self._query, self._matchers = query, matchers
        self.lives: dict[LifeKey, PodLife] = {}
        self.namespace_labels: dict[str, dict[str, str]] = {}
        self._parents: dict[tuple[str, Owner], tuple[Owner, ...]] = {}

    def read_requests(self, chunk: Chunk) -> list[PodLife]:
        lives: dict[LifeKey, PodLife] = {}
        extra = self._query.gpu_resources
        for metric in (REQUESTS, _INIT_REQUESTS):
            for scope in pod_scopes(self._query, [("namespace", "pod")]):
                selection = Selection(metric, (resource_matcher(extra), *scope, *self._matchers))
                if not (counts := chunk.over_time("count_over_time", selection, margin=1)):
                    continue
                series = {key: dict(key) for key in counts}
                # Where the target has a `node` label too, that of an unscheduled pod is kube-state-metrics' own.
                renamed = {labels.get("instance") for labels in series.values() if "exported_node" in labels}
                reply = chunk.client.instant(f"max_over_time({selection.text()}[{chunk.duration}])", chunk.end)
                amounts = {key_of(sample.labels): sample.value for sample in reply if 0 < sample.value < math.inf}
                pods = {
                    key: (_pod_label(labels), _own(labels, "pod"))
                    for key, labels in series.items()
                    if key in amounts
                    and labels.get("exported_node" if labels.get("instance") in renamed else "node")
                    and resource_type(labels.get("resource", ""), extra)
                    and is_wanted(_life_key(labels)[0], self._query)
                }
                for key, stretches in read_presence(chunk, selection, counts, pods).items():
                    labels = series[key]
                    life = lives[_life_key(labels)] = self._listed(labels, spans_of(stretches))
                    life.node = _own(labels, "node")
                    containers = life.containers if metric == REQUESTS else life.init_containers
                    containers.setdefault(_own(labels, "container"), {})[labels["resource"]] = amounts[key]
        self._read_details(chunk, list(lives.values()))
        return list(lives.values())

    def read_others(self, chunk: Chunk, pods: set[PodKey]) -> None:
        """Finds the pods that have a device without a request for one, as with DRA."""
        if not pods or not chunk.has_series(Selection(_OWNER, self._matchers)):
            return
        lives: dict[LifeKey, PodLife] = {}
        for label in ("pod", "exported_pod"):
            for selection in Selection(_OWNER, self._matchers).narrowed(label, (name for _, name in pods)):
                counts = chunk.over_time("count_over_time", selection, margin=1)
                keys = {key: _life_key(dict(key)) for key in counts}
                names = {
                    key: (label, life_key[0][1])
                    for key, life_key in keys.items()
                    if life_key[0] in pods and not self._has_requests(life_key)
                }
                for key, stretches in read_presence(chunk, selection, counts, names).items():
                    lives[keys[key]] = self._listed(dict(key), spans_of(stretches))
        self._read_details(chunk, list(lives.values()))

    def _has_requests(self, key: LifeKey) -> bool:
        return key in self.lives and bool(self.lives[key].node)

    def _listed(self, labels: Mapping[str, str], spans: list[Span]) -> PodLife:
        pod, uid = key = _life_key(labels)
        life = self.lives.setdefault(key, PodLife(pod=pod, uid=uid, pod_label=_pod_label(labels)))
        life.listed, life.pod_label = union([*life.listed, *spans]), _pod_label(labels)
        return life

    def _of_pods(self, metric: str, lives: Iterable[PodLife], *matchers: str) -> list[Selection]:
        names = defaultdict(set)
        for life in lives:
            names[life.pod_label].add(life.pod[1])
        selection = Selection(metric, (*matchers, *self._matchers))
        return [part for label in names for part in selection.narrowed(label, names[label])]

    def _described(
        self, chunk: Chunk, metric: str, lives: Iterable[PodLife], *matchers: str
    ) -> list[tuple[PodLife, dict[str, str]]]:
        label_sets = chunk.label_sets(self._of_pods(metric, lives, *matchers))
        return [(life, labels) for labels in label_sets if (life := self.lives.get(_life_key(labels)))]

    def _read_details(self, chunk: Chunk, lives: list[PodLife]) -> None:
        self._read_endings(chunk, lives)
        for life, labels in self._described(chunk, _OWNER, (life for life in lives if life.owners is None)):
            life.owners = life.owners or _controller(labels)
        with_init = (life for life in lives if life.init_containers)
        for life, labels in self._described(
            chunk, "kube_pod_init_container_info", with_init, 'restart_policy="Always"'
        ):
            life.sidecars.add(_own(labels, "container"))
        self._read_parents(chunk, lives)
        if not ((keys := self._query.keys) and lives):
            return
        for life, labels in self._described(chunk, "kube_pod_labels", (life for life in lives if not life.labels)):
            life.labels = values_of(labels, "label_", keys) | life.labels
        unannotated = (life for life in lives if not life.annotations)
        for life, labels in self._described(chunk, "kube_pod_annotations", unannotated):
            life.annotations = values_of(labels, "annotation_", keys) | life.annotations
        if any(life.pod[0] not in self.namespace_labels for life in lives):
            for labels in chunk.label_sets([Selection("kube_namespace_labels", self._matchers)]):
                if values := values_of(labels, "label_", keys):
                    self.namespace_labels.setdefault(_own(labels, "namespace"), values)

    def _read_endings(self, chunk: Chunk, lives: list[PodLife]) -> None:
        """A pod keeps its requests until it is deleted, but holds nothing once it has ended."""
        phases = Selection("kube_pod_status_phase", ('phase=~"Succeeded|Failed"', *self._matchers))
        wanted: dict[float, set[SeriesKey]] = defaultdict(set)
        pods: dict[SeriesKey, tuple[str, str]] = {}
        for selection in self._of_pods(phases.metric, lives, phases.matchers[0]):
            for key, row in _ended_windows(chunk, selection).items():
                if row and (life := self.lives.get(_life_key(dict(key)))):
                    wanted[min(row)].add(key)
                    pods[key] = life.pod_label, life.pod[1]
        for key, _, points in chunk.samples(phases, wanted, pods):
            life = self.lives[_life_key(dict(key))]
            life.ended_at = min([life.ended_at, *(time for time, value in points if value == 1)])

    def _read_parents(self, chunk: Chunk, lives: list[PodLife]) -> None:
        unknown = {(life.pod[0], life.owners[0]) for life in lives if life.owners} - self._parents.keys()
        for kind, (metric, label) in _PARENTS.items():
            names = (name for _, (own_kind, name) in unknown if own_kind == kind)
            for labels in chunk.label_sets(Selection(metric, self._matchers).narrowed(label, names)):
                key = _own(labels, "namespace"), (kind, labels.get(label, ""))
                self._parents[key] = self._parents.get(key) or _controller(labels)

    def owner_chain(self, life: PodLife) -> tuple[Owner, ...] | None:
        return life.owners and (*life.owners, *self._parents.get((life.pod[0], life.owners[0]), ()))


def _ended_windows(chunk: Chunk, phases: Selection) -> dict[SeriesKey, dict[float, float]]:
    return chunk.table(lambda duration: f"max_over_time({phases.text()}[{duration}]) == 1")
