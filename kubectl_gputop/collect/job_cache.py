"""Keeps jobs between frames, and sets finished ones aside, so that a live view need not even compare their objects."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from kubectl_gputop.discovery.jobs import JobBuilder
from kubectl_gputop.discovery.pod_groups import POD_GROUP
from kubectl_gputop.discovery.trees import IMPLIED_PARENT_KINDS, Member, Tree
from kubectl_gputop.discovery.workloads import Workload
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pods import Pod

M = TypeVar("M", Pod, Workload)


class JobCache:
    """The jobs of the last build, for a live view to pass in again. A job is rebuilt only if its objects changed."""

    def __init__(self, archives: bool = True) -> None:
        self._archives = archives
        self.archive = _Archive()
        self._references_revision = 0
        self._jobs: dict[tuple[str, str, str], tuple[list[Member], Job]] = {}

    def expire(self, references_revision: int) -> bool:
        """Forget all jobs if a claim, runtime or queue entry has changed, and tell whether some were archived."""
        if references_revision == self._references_revision:
            return False
        had_archived_jobs = bool(self.archive.jobs)
        self._references_revision, self._jobs, self.archive = references_revision, {}, _Archive()
        return had_archived_jobs

    def build(self, trees: Iterable[tuple[str, Tree]], builder: JobBuilder) -> list[Job]:
        """Return the jobs of the trees, except those that go to the archive."""
        previous, self._jobs = self._jobs, {}
        for namespace, tree in trees:
            members, key = list(tree), (namespace, tree.member.uid, tree.member.name)
            cached = previous.get(key)
            job = cached[1] if cached and cached[0] == members else builder.build(namespace, tree)
            if not (self._archives and self.archive.add(job, members)):
                self._jobs[key] = members, job
        return [job for _, job in self._jobs.values()]


class _Archive:
    """Finished jobs that hold nothing. Each stays until one of its objects changes, is deleted or gains a child.

    An informer replaces an object when it changes, so the same object is the same version.
    """

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        """By the UID of the top controller."""
        self._trees: dict[str, Sequence[Member]] = {}
        self._members: dict[str, Member] = {}
        self._top_uids: dict[str, str] = {}

    def add(self, job: Job, members: Sequence[Member]) -> bool:
        """Keep the job if it has finished for good, and tell whether it has. The top controller is the first member."""
        if not job.finished or job.allocated or members[0].owner or not all(map(_is_linked_by_uid, members)):
            return False
        if not job.requested.known:  # Its claim or runtime may be of a kind that is yet to be installed.
            return False
        top = members[0].uid
        self.jobs[top], self._trees[top] = job, members
        for member in members:
            self._members[member.uid], self._top_uids[member.uid] = member, top
        return True

    def exclude_from(self, pods: list[Pod], workloads: list[Workload]) -> tuple[list[Pod], list[Workload]]:
        """Release the jobs that a change has touched, and return the objects that belong to no archived job."""
        while self.jobs:
            other_pods, other_workloads = self._others(pods), self._others(workloads)
            others: list[Member] = [*other_pods, *other_workloads]
            touched = {member.uid for member in others} | {member.owner.uid for member in others if member.owner}
            if len(pods) + len(workloads) - len(others) != len(self._members):
                touched |= self._members.keys() - {pod.uid for pod in pods} - {workload.uid for workload in workloads}
            if not (tops := {self._top_uids[uid] for uid in touched if uid in self._top_uids}):
                return other_pods, other_workloads
            for top in tops:
                self._release(top)
        return pods, workloads

    def _others(self, members: list[M]) -> list[M]:
        archived = self._members.get
        return [member for member in members if archived(member.uid) is not member]

    def _release(self, top: str) -> None:
        del self.jobs[top]
        for member in self._trees.pop(top):
            self._members.pop(member.uid, None)
            self._top_uids.pop(member.uid, None)


def _is_linked_by_uid(member: Member) -> bool:
    """Tell whether the member is a listed object of a namespace that gains children only by owner references."""
    if isinstance(member, Pod):
        return True
    is_listed = member.created_at is not None and member.adapter is not POD_GROUP
    return is_listed and bool(member.namespace) and member.kind.kind not in IMPLIED_PARENT_KINDS
