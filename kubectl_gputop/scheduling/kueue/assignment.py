"""Gives each pod set a flavor of each resource group, as Kueue's scheduler does."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.amounts import amount_text
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import ClusterQueue, Flavor, FlavorResource, QueueEntry, ResourceGroup
from kubectl_gputop.model.scheduling import Quota
from kubectl_gputop.model.units import pluralize
from kubectl_gputop.scheduling.kueue.cohorts import Needs, QuotaTree, nominal
from kubectl_gputop.scheduling.kueue.flavors import in_topology, mismatch, required_level, with_flavor
from kubectl_gputop.scheduling.kueue.preemption import find_victims
from kubectl_gputop.scheduling.quotas import charge


class Fit(IntEnum):
    """How well a flavor serves, from best to worst."""

    FITS = auto()
    BORROWS = auto()
    PREEMPTS = auto()
    NO_NODES = auto()
    NO_QUOTA = auto()
    NEVER = auto()


class Assignment(Struct, frozen=True, kw_only=True):
    """The pod sets that have their flavors so far, and what they need of each."""

    gang: tuple[PodSet, ...] = ()
    needs: Needs = {}
    victims: Sequence[QueueEntry] = ()
    fit: Fit = Fit.FITS
    refusal: str | None = None
    has_topology: bool = False


class FlavorAssigner(Struct, frozen=True, kw_only=True):
    """Assigns the flavors of one ClusterQueue to one Workload. It changes nothing."""

    tree: QuotaTree
    queue: ClusterQueue
    flavors: Mapping[str, Flavor]
    evictable: Sequence[QueueEntry]
    nodes: Sequence[Node]
    """Empty if their room is unknown."""
    placed: Sequence[PodSet]
    """The pods of the earlier Workloads of the same file."""
    levels_of: Callable[[str], list[str] | None]

    def assign(self, gang: Sequence[PodSet]) -> Assignment:
        assignment = Assignment()
        for pods in gang:
            assignment = replace(assignment, gang=(*assignment.gang, pods))
            for group in self.queue.resource_groups:
                if any(charge([pods], resource) for resource in group.resources):
                    assignment = self._best_flavor(assignment, group)
                if assignment.refusal:
                    return assignment
        return assignment

    def _best_flavor(self, assignment: Assignment, group: ResourceGroup) -> Assignment:
        options = [self._try_flavor(assignment, group, self.flavors[name]) for name in group.flavors]
        best = min(options, key=lambda option: option.fit)
        return replace(best, refusal="; ".join(option.refusal or "" for option in options)) if best.refusal else best

    def _try_flavor(self, assignment: Assignment, group: ResourceGroup, flavor: Flavor) -> Assignment:
        *earlier, pods = assignment.gang
        all_have_topology = all(self.flavors[name].topology for name, _ in self.queue.allowances)
        if reason := mismatch(pods, flavor, self.nodes, all_have_topology):
            return replace(assignment, fit=Fit.NEVER, refusal=f"flavor {flavor.name} {reason}")
        added = Counter({(flavor.name, resource): charge([pods], resource) for resource in group.resources})
        needs, pods = Counter(assignment.needs) + added, with_flavor(pods, flavor)
        has_topology = assignment.has_topology or bool(flavor.topology)
        assignment = self._with_quota(Assignment(gang=(*earlier, pods), needs=needs, has_topology=has_topology))
        if assignment.refusal or assignment.victims or not (flavor.topology and self.nodes):
            return assignment
        levels = self.levels_of(flavor.topology) or list(filter(None, [required_level(pods)]))
        if confined := in_topology(pods, levels, [*self.placed, *earlier], self.nodes):
            return replace(assignment, gang=(*earlier, confined))
        where = f"no {required_level(pods)} with" if required_level(pods) else "no"
        refusal = f"flavor {flavor.name} has {where} room on its nodes for {pluralize(pods.count, 'pod')}"
        return replace(assignment, fit=Fit.NO_NODES, refusal=refusal)

    def _with_quota(self, assignment: Assignment) -> Assignment:
        tree, queue, needs = self.tree, self.queue, assignment.needs
        if not (lacking := tree.lacking(queue, needs)):
            borrows = queue.avoids_borrowing and tree.lacking(queue, needs, may_borrow=False)
            return replace(assignment, fit=Fit.BORROWS if borrows else Fit.FITS)
        if victims := find_victims(tree, queue, needs, self.evictable):
            return replace(assignment, victims=victims, fit=Fit.PREEMPTS if queue.avoids_preemption else Fit.FITS)
        too_large = [key for key in lacking if needs[key] > tree.available(queue, key, if_empty=True)]
        key = max(too_large or lacking, key=lambda key: "/" in key[1])
        refusal = self._shortfall(key, needs[key], bool(too_large))
        return replace(assignment, fit=Fit.NEVER if too_large else Fit.NO_QUOTA, refusal=refusal)

    def _shortfall(self, key: FlavorResource, needed: float, is_too_large: bool) -> str:
        (flavor, resource), tree, queue = key, self.tree, self.queue
        if is_too_large:
            most = amount_text(resource, tree.available(queue, key, if_empty=True))
            return f"it needs {amount_text(resource, needed)} {resource}, and flavor {flavor} allows at most {most}"
        used = tree.usage[queue.name][key]
        quota = Quota(kind="ClusterQueue", name=queue.name, resource=resource, used=used, limit=nominal(queue, key))
        left = amount_text(resource, max(0, tree.available(queue, key)))
        cohort = f", and its cohort leaves it {left}" if queue.parent else ""
        return f"flavor {flavor} has {quota.shortfall(needed)}{cohort}"
