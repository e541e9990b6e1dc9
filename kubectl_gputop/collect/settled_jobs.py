"""Sets finished jobs aside, so that a live view does not arrange and compare their objects for every frame."""

from collections.abc import Sequence
from typing import TypeVar

from kubectl_gputop.discovery.pod_groups import POD_GROUP
from kubectl_gputop.discovery.trees import IMPLIED_PARENT_KINDS, Member
from kubectl_gputop.discovery.workloads import Workload
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pods import Pod

M = TypeVar("M", Pod, Workload)


class SettledJobs:
    """Finished jobs that hold nothing. Each stays until one of its objects changes, is deleted or gains a child.

    An informer replaces an object when it changes, so an object's identity stands for its version.
    """

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        """By the UID of the top controller."""
        self._members: dict[str, Sequence[Member]] = {}
        self._top_by_identity: dict[int, str] = {}
        self._top_by_uid: dict[str, str] = {}

    def add(self, job: Job, members: Sequence[Member]) -> bool:
        """Sets the job aside if it has settled, and returns whether it did. The top controller is the first member."""
        if not job.finished or job.allocated or members[0].owner or not all(map(_is_linked_by_uid, members)):
            return False
        if not job.requested.known:  # Its claim or runtime may be of a kind that is yet to be installed.
            return False
        top = members[0].uid
        self.jobs[top], self._members[top] = job, members
        for member in members:
            self._top_by_identity[id(member)] = self._top_by_uid[member.uid] = top
        return True

    def exclude_from(self, pods: list[Pod], workloads: list[Workload]) -> tuple[list[Pod], list[Workload]]:
        """Releases the jobs that a change has touched, and returns the objects that belong to no settled job."""
        while self.jobs:
            other_pods, other_workloads = self._others(pods), self._others(workloads)
            others: list[Member] = [*other_pods, *other_workloads]
            owner_uids = {member.owner.uid for member in others if member.owner}
            touched = {self._top_by_uid[uid] for uid in owner_uids if uid in self._top_by_uid}
            if len(pods) + len(workloads) - len(others) != len(self._top_by_identity):
                gone = set(self._top_by_identity).difference(map(id, pods), map(id, workloads))
                touched.update(self._top_by_identity[identity] for identity in gone)
            if not touched:
                return other_pods, other_workloads
            for top in touched:
                self._release(top)
        return pods, workloads

    def _others(self, members: list[M]) -> list[M]:
        settled = self._top_by_identity
        return [member for member in members if id(member) not in settled]

    def _release(self, top: str) -> None:
        del self.jobs[top]
        for member in self._members.pop(top):
            self._top_by_identity.pop(id(member), None)
            self._top_by_uid.pop(member.uid, None)


def _is_linked_by_uid(member: Member) -> bool:
    """Whether the member is a listed object of a namespace, and gains children only through their owner references."""
    if isinstance(member, Pod):
        return True
    is_listed = member.created_at is not None and member.adapter is not POD_GROUP
    return is_listed and bool(member.namespace) and member.kind.kind not in IMPLIED_PARENT_KINDS
