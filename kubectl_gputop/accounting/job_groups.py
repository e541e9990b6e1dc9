"""Adds up what jobs hold now, by owner, namespace, model or label."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.analysis.view import ClusterView
from kubectl_gputop.model.grouping import Group, Grouping
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Instance, Job, JobKey
from kubectl_gputop.model.pods import NOTHING, GpuCount, total
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.idle import judge_idleness


def add_up_jobs(view: ClusterView, history: History, grouping: Grouping) -> list[Group]:
    """Return the groups of the selected jobs, the largest first."""
    idle_by_pod = _idle_gpus_by_pod(RuleContext(view, history))
    jobs = view.jobs
    return merge_groups(part for job in jobs for part in _parts(view.snapshot, job, grouping, idle_by_pod.get(job.key)))


def merge_groups(all_parts: Iterable[Group]) -> list[Group]:
    """Add up the groups that have the same name, and return the largest first."""
    parts_by_name: dict[str | None, list[Group]] = defaultdict(list)
    for part in all_parts:
        parts_by_name[part.name].append(part)
    groups = [
        Group(
            name=name,
            jobs=sum(part.jobs for part in parts),
            allocated=total(part.allocated for part in parts),
            requested=total(part.requested for part in parts),
            idle_gpus=total_idle([part.idle_gpus for part in parts]),
            is_partly_judged=any(part.is_partly_judged or part.idle_gpus is None for part in parts),
        )
        for name, parts in parts_by_name.items()
    ]
    groups.sort(key=lambda group: (-group.allocated.gpus, -group.requested.gpus, group.name is None, group.name or ""))
    return groups


def total_idle(counts: Sequence[int | None]) -> int | None:
    """Add up idle GPUs. The sum is None if none is known to be idle, and some could not be judged."""
    return sum(filter(None, counts)) or (None if None in counts else 0)


def _idle_gpus_by_pod(ctx: RuleContext) -> dict[JobKey, dict[str, int]]:
    """Count the idle GPUs of each pod. A job that could not be judged is left out."""
    try:
        outcomes = judge_idleness(ctx)
    except NotApplicableError:
        return {}
    return {outcome.job.key: outcome.idle_gpus_by_pod for outcome in outcomes if not outcome.is_undecided}


def _parts(snapshot: Snapshot, job: Job, grouping: Grouping, idle_by_pod: dict[str, int] | None) -> Iterator[Group]:
    """Yield what one job adds to each group. A job on several models has several parts."""

    def part_of(name: str | None, instances: Sequence[Instance], requested: GpuCount) -> Group:
        allocated = total(instance.allocated for instance in instances)
        if idle_by_pod is None:
            idle_gpus = None if allocated else 0
        else:
            idle_gpus = sum(idle_by_pod.get(instance.pod.name, 0) for instance in instances)
        return Group(name=name, jobs=1, allocated=allocated, requested=requested, idle_gpus=idle_gpus)

    requested = NOTHING if job.finished else job.requested
    if grouping.field != "model":
        yield part_of(_group_name(snapshot, job, grouping), job.instances, requested)
        return
    by_model: dict[str | None, list[Instance]] = defaultdict(list)
    for instance in (instance for instance in job.instances if instance.allocated):
        by_model[snapshot.model_of(instance)].append(instance)
    if len(by_model) < 2:
        yield part_of(next(iter(by_model), None), job.instances, requested)
        return
    # What it still waits for has no model yet, so it counts with the job's first.
    awaited = max(0, requested.gpus - job.allocated.gpus)
    for model, instances in by_model.items():
        held = NOTHING if job.finished else total(instance.allocated for instance in instances)
        yield part_of(model, instances, replace(held, gpus=held.gpus + awaited))
        awaited = 0


def _group_name(snapshot: Snapshot, job: Job, grouping: Grouping) -> str | None:
    if grouping.label:
        return snapshot.label_of(job, grouping.label)
    return {"owner": job.owner, "namespace": job.namespace, "context": snapshot.state.context}[grouping.field]
