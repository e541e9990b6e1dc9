"""Arranges pods and workloads into trees under their top controllers, by their owner references."""

from collections.abc import Iterable, Iterator

from kubectl_gputop.discovery.kinds import KINDS, NOT_JOBS, WorkloadAdapter
from kubectl_gputop.discovery.pod_groups import POD_GROUP
from kubectl_gputop.discovery.workloads import Workload
from kubectl_gputop.model.jobs import GroupKind
from kubectl_gputop.model.pods import OwnerRef, Pod

Member = Pod | Workload
IMPLIED_PARENT_KINDS = frozenset({"Deployment", "JobSet", "Notebook", "LeaderWorkerSet"})
"""The kinds that `_implied_parent` finds by name."""


class Tree:
    """A pod or workload with everything that it owns. Iterating yields its members, parents first."""

    __slots__ = ("children", "member")

    def __init__(self, member: Member) -> None:
        self.member = member
        self.children: list[Tree] = []

    def __iter__(self) -> Iterator[Member]:
        yield self.member
        for child in self.children:
            if child.children:
                yield from child
            else:
                yield child.member

    def pods(self) -> list[Pod]:
        return [member for member in self if isinstance(member, Pod)]


class Forest:
    """An index of pods and workloads by owner. It copes with owner chains that loop, dangle or cannot be read."""

    def __init__(self, pods: Iterable[Pod], workloads: Iterable[Workload]) -> None:
        self._members: dict[tuple[str, str], Member] = {
            (workload.namespace, workload.uid): workload for workload in workloads
        }
        self._by_name = {
            (workload.namespace, workload.kind.group, workload.kind.kind, workload.name): workload
            for workload in self._members.values()
            if isinstance(workload, Workload)
        }
        self._members.update({(pod.namespace, pod.uid): pod for pod in pods})
        self._children_by_uid: dict[str, list[Member]] = {}
        for member in self._members.values():
            if member.owner:
                self._children_by_uid.setdefault(member.owner.uid, []).append(member)
        self._tops: dict[tuple[str, str], Member] = {}
        self.missing_kinds: set[tuple[str, str]] = set()

    def trees(self, members: Iterable[Member]) -> list[tuple[str, Tree]]:
        """Return the namespace and the whole tree of each top controller that one of the members leads to."""
        tops: dict[tuple[str, str], Member] = {}
        for member in members:
            top = self._top(member)
            tops[member.namespace, top.uid] = top
        return [(namespace, self._build_tree(namespace, top, set())) for (namespace, _), top in tops.items()]

    def _top(self, member: Member) -> Member:
        namespace, descendant = member.namespace, member
        # Most pods have a sibling that was here before.
        owner = member.owner
        if owner and (owner.group, owner.kind) not in NOT_JOBS and (top := self._tops.get((namespace, owner.uid))):
            return top
        chain: list[Member] = []
        while (top := self._tops.get((namespace, member.uid))) is None:
            if any(member is earlier for earlier in chain):
                loop = chain[next(position for position, earlier in enumerate(chain) if earlier is member) :]
                top = min(loop, key=lambda item: (isinstance(item, Pod), item.name, item.uid))
                break
            chain.append(member)
            parent = self._parent(namespace, member, descendant)
            if parent is None:
                top = member
                break
            member = parent
        self._tops.update({(namespace, ancestor.uid): top for ancestor in chain})
        return top

    def _parent(self, namespace: str, member: Member, descendant: Member) -> Member | None:
        owner = member.owner
        if owner is None or (owner.group, owner.kind) in NOT_JOBS:
            return None
        parent = self._members.get((namespace, owner.uid)) or self._members.get(("", owner.uid))
        return parent or self._placeholder_owner(namespace, owner, descendant)

    def _placeholder_owner(self, namespace: str, owner: OwnerRef, descendant: Member) -> Workload:
        """Build an owner that is gone, cannot be read or is only a label, as far as the reference describes it."""
        if (owner.group, owner.kind) == (POD_GROUP.name.group, POD_GROUP.name.kind):
            adapter: WorkloadAdapter | None = POD_GROUP
        else:
            self.missing_kinds.add((owner.group, owner.kind))
            adapter = KINDS.get((owner.group, owner.kind))
        parent = self._by_name.get((namespace, *_implied_parent(owner, descendant)))
        placeholder = Workload(
            kind=adapter.name if adapter else GroupKind(owner.group, owner.kind),
            namespace=namespace,
            name=owner.name,
            uid=owner.uid,
            owner=OwnerRef(parent.kind.group, parent.kind.kind, parent.name, parent.uid) if parent else None,
            adapter=adapter,
        )
        self._members[namespace, owner.uid] = placeholder
        if parent:
            self._children_by_uid.setdefault(parent.uid, []).append(placeholder)
        return placeholder

    def _build_tree(self, namespace: str, member: Member, visited_uids: set[str]) -> Tree:
        tree = Tree(member)
        visited_uids.add(member.uid)
        for child in self._children_by_uid.get(member.uid, ()):
            if child.namespace in (namespace, "") and child.uid not in visited_uids:
                tree.children.append(self._build_tree(namespace, child, visited_uids))
        return tree


def _implied_parent(owner: OwnerRef, pod: Member) -> tuple[str, str, str]:
    """Return the parent that a pod's labels name for its controller. That bridges a link that cannot be read."""
    labels = pod.labels
    if owner.kind == "ReplicaSet" and "pod-template-hash" in labels:
        return "apps", "Deployment", owner.name.removesuffix(f"-{labels['pod-template-hash']}")
    if owner.kind == "Job" and "jobset.sigs.k8s.io/jobset-name" in labels:
        return "jobset.x-k8s.io", "JobSet", labels["jobset.sigs.k8s.io/jobset-name"]
    if owner.kind == "StatefulSet" and "notebook-name" in labels:
        return "kubeflow.org", "Notebook", labels["notebook-name"]
    if owner.kind == "StatefulSet" and "leaderworkerset.sigs.k8s.io/name" in labels:
        return "leaderworkerset.x-k8s.io", "LeaderWorkerSet", labels["leaderworkerset.sigs.k8s.io/name"]
    return "", "", ""
