"""Picks the Workloads that Kueue's classical preemption would evict for a new one."""

from collections.abc import Iterable, Sequence

from kubectl_gputop.model.queues import ClusterQueue, QueueEntry
from kubectl_gputop.scheduling.kueue.cohorts import Needs, QuotaTree, nominal


def candidates(tree: QuotaTree, queue: ClusterQueue, priority: int, entries: Iterable[QueueEntry]) -> list[QueueEntry]:
    """Return what the queue's policies let it evict, in Kueue's order: other queues, low priorities, new ones."""
    root = (tree.ancestors(queue) or [])[-1:]

    def may_evict(entry: QueueEntry) -> bool:
        if not (entry.usage and (other := tree.queues.get(entry.cluster_queue or ""))):
            return False
        if other is not queue and not (root and (tree.ancestors(other) or [])[-1:] == root):
            return False
        policy = queue.preempts_own if other is queue else queue.reclaims
        return policy == "Any" or (policy != "Never" and entry.priority < priority)

    return sorted(
        filter(may_evict, entries),
        key=lambda entry: (entry.cluster_queue == queue.name, entry.priority, -(entry.since or 0)),
    )


def find_victims(
    tree: QuotaTree, queue: ClusterQueue, needs: Needs, evictable: Sequence[QueueEntry]
) -> list[QueueEntry] | None:
    """Return a set from which none can be spared, or None if there is none. The tree is left as it was."""
    if any(needs[key] > nominal(queue, key) for key in tree.lacking(queue, needs)):
        return None
    # A queue reclaims only what is its own, so it may borrow only if it evicts nobody else's.
    own = [entry for entry in evictable if entry.cluster_queue == queue.name]
    reclaimed = _evict(tree, queue, needs, evictable, may_borrow=False) if len(own) < len(evictable) else None
    return reclaimed or _evict(tree, queue, needs, own, may_borrow=True)


def _evict(
    tree: QuotaTree, queue: ClusterQueue, needs: Needs, evictable: Sequence[QueueEntry], may_borrow: bool
) -> list[QueueEntry] | None:
    def charge(entry: QueueEntry, sign: int) -> None:
        tree.charge(entry.cluster_queue or "", entry.usage, sign)

    scarce, victims = tree.lacking(queue, needs), []
    for entry in evictable:
        holder = tree.queues[entry.cluster_queue or ""]
        helps = any(entry.usage.get(key) and (holder is queue or tree.is_borrowing(holder, key)) for key in scarce)
        if helps and tree.lacking(queue, needs, may_borrow):
            charge(entry, -1)
            victims.append(entry)
    fits = not tree.lacking(queue, needs, may_borrow)
    for entry in victims[::-1] if fits else ():
        charge(entry, 1)
        if tree.lacking(queue, needs, may_borrow):
            charge(entry, -1)
        else:
            victims.remove(entry)
    for entry in victims:
        charge(entry, 1)
    return victims if fits else None
