"""Pods and workloads as trees under their top controllers."""

from collections.abc import Iterable, Iterator

from kubectl_gputop.discovery.kinds import KINDS, NOT_JOBS
from kubectl_gputop.discovery.workloads import Workload
from kubectl_gputop.model.jobs import GroupKind
from kubectl_gputop.model.pods import OwnerRef, Pod

Member = Pod | Workload


class Tree:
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
    def __init__(self, pods: Iterable[Pod], workloads: Iterable[Workload]) -> None:
        self._members: dict[tuple[str, str], Member] = {(one.namespace, one.uid): one for one in workloads}
        self._named = {
            (one.namespace, one.kind.group, one.kind.kind, one.name): one
            for one in self._members.values()
            if isinstance(one, Workload)
        }
        self._members.update({(pod.namespace, pod.uid): pod for pod in pods})
        self._owned: dict[str, list[Member]] = {}
        for member in self._members.values():
            if member.owner:
                self._owned.setdefault(member.owner.uid, []).append(member)
        self._tops: dict[tuple[str, str], Member] = {}
        self.missing_kinds: set[tuple[str, str]] = set()

    def trees(self, members: Iterable[Member]) -> list[tuple[str, Tree]]:
        """The whole tree of each top that one of the members leads to, with its namespace."""
        tops: dict[tuple[str, str], Member] = {}
        for member in members:
            top = self._top(member)
            tops[member.namespace, top.uid] = top
        return [(namespace, self._grow(namespace, top, set())) for (namespace, _), top in tops.items()]

    def _top(self, member: Member) -> Member:
        namespace, hint = member.namespace, member
        climbed: list[Member] = []
        while (top := self._tops.get((namespace, member.uid))) is None:
            if any(member is earlier for earlier in climbed):
                loop = climbed[next(n for n, earlier in enumerate(climbed) if earlier is member) :]
                top = min(loop, key=lambda one: (isinstance(one, Pod), one.name, one.uid))
                break
            climbed.append(member)
            parent = self._parent(namespace, member, hint)
            if parent is None:
                top = member
                break
            member = parent
        self._tops.update({(namespace, one.uid): top for one in climbed})
        return top

    def _parent(self, namespace: str, member: Member, hint: Member) -> Member | None:
        owner = member.owner
        if owner is None or (owner.group, owner.kind) in NOT_JOBS:
            return None
        found = self._members.get((namespace, owner.uid)) or self._members.get(("", owner.uid))
        return found or self._placeholder_owner(namespace, owner, hint)

    def _placeholder_owner(self, namespace: str, owner: OwnerRef, hint: Member) -> Workload:
        """An owner that is gone or cannot be read, as far as the reference describes it."""
        self.missing_kinds.add((owner.group, owner.kind))
        adapter = KINDS.get((owner.group, owner.kind))
        above = self._named.get((namespace, *_implied_parent(owner, hint)))
        stand_in = Workload(
            adapter.name if adapter else GroupKind(owner.group, owner.kind),
            namespace,
            owner.name,
            owner.uid,
            owner=OwnerRef(above.kind.group, above.kind.kind, above.name, above.uid) if above else None,
            adapter=adapter,
        )
        self._members[namespace, owner.uid] = stand_in
        if above:
            self._owned.setdefault(above.uid, []).append(stand_in)
        return stand_in

    def _grow(self, namespace: str, member: Member, seen: set[str]) -> Tree:
        tree = Tree(member)
        seen.add(member.uid)
        for child in self._owned.get(member.uid, ()):
            if child.namespace in (namespace, "") and child.uid not in seen:
                tree.children.append(self._grow(namespace, child, seen))
        return tree


def _implied_parent(owner: OwnerRef, pod: Member) -> tuple[str, str, str]:
    """A pod's labels name the top of the common chains, which bridges a link that cannot be read."""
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
