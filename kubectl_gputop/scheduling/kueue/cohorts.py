"""Kueue's arithmetic of quota: what a ClusterQueue can use, with what its tree of cohorts lends it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from kubectl_gputop.model.queues import Allowance, ClusterQueue, Cohort, FlavorResource

Needs = Mapping[FlavorResource, float]
# Sums of millicores are not exact as floats.
_ROUNDING = 1e-6


class QuotaTree:
    """The quotas of all ClusterQueues and cohorts, with a usage that can be changed to try things out."""

    def __init__(self, queues: Sequence[ClusterQueue], cohorts: Sequence[Cohort]) -> None:
        members = (*queues, *cohorts)
        self._cohorts = {member.parent: Cohort(name=member.parent) for member in members if member.parent}
        self._cohorts |= {cohort.name: cohort for cohort in cohorts}
        self._children: dict[str | None, list[Cohort]] = defaultdict(list)
        for member in members:
            self._children[member.parent].append(member)
        self.queues = {queue.name: queue for queue in queues}
        self.usage = {queue.name: Counter(queue.reserved) for queue in queues}

    def ancestors(self, member: Cohort) -> list[Cohort] | None:
        """Return the cohorts above a member, the nearest first, or None if they form a cycle."""
        ancestors: list[Cohort] = []
        while member.parent:
            if (member := self._cohorts[member.parent]) in ancestors:
                return None
            ancestors.append(member)
        return ancestors

    def charge(self, queue: str, needs: Needs, sign: int = 1) -> None:
        self.usage[queue].update({key: sign * amount for key, amount in needs.items()})

    def lacking(self, queue: ClusterQueue, needs: Needs, may_borrow: bool = True) -> list[FlavorResource]:
        def room(key: FlavorResource) -> float:
            available = self.available(queue, key)
            return available if may_borrow else min(available, nominal(queue, key) - self.usage[queue.name][key])

        return [key for key, amount in needs.items() if amount > room(key) + _ROUNDING]

    def is_borrowing(self, queue: ClusterQueue, key: FlavorResource) -> bool:
        return self.usage[queue.name][key] > nominal(queue, key) + _ROUNDING

    def available(self, member: Cohort, key: FlavorResource, if_empty: bool = False) -> float:
        quota, used = self._quota(member, key), 0 if if_empty else self._used(member, key)
        if not member.parent:
            return quota - used
        kept = self._kept(member, key)
        borrowable = quota - kept - max(0, used - kept) + member.allowances.get(key, Allowance()).borrowing_limit
        return max(0, kept - used) + min(borrowable, self.available(self._cohorts[member.parent], key, if_empty))

    def _quota(self, member: Cohort, key: FlavorResource) -> float:
        """Return a member's own quota, with what its children lend it."""
        children = () if isinstance(member, ClusterQueue) else self._children[member.name]
        return nominal(member, key) + sum(self._quota(child, key) - self._kept(child, key) for child in children)

    def _kept(self, member: Cohort, key: FlavorResource) -> float:
        """Return the part of its quota that a member lends to nobody."""
        return max(0, self._quota(member, key) - member.allowances.get(key, Allowance()).lending_limit)

    def _used(self, member: Cohort, key: FlavorResource) -> float:
        if isinstance(member, ClusterQueue):
            return self.usage[member.name][key]
        return sum(max(0, self._used(child, key) - self._kept(child, key)) for child in self._children[member.name])


def nominal(member: Cohort, key: FlavorResource) -> float:
    return member.allowances.get(key, Allowance()).nominal
