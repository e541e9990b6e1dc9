"""Picks the jobs and nodes that a command line is about."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.errors import NotFoundError, UsageError
from kubectl_gputop.model.jobs import Instance, Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.samples import Targets
from kubectl_gputop.model.selectors import Selector
from kubectl_gputop.model.units import join_truncated, natural_order


class Selection(Struct, frozen=True, kw_only=True):
    """Which jobs and nodes a command is about. By default: every job that holds GPUs or waits for them."""

    namespace: str | None = None
    """None for the whole cluster."""
    job_name: str | None = None
    kind: str | None = None
    job_selector: Selector = Selector()
    owner: str | None = None
    all_jobs: bool = False
    """Also finished jobs, and training jobs without GPUs."""
    node_names: tuple[str, ...] = ()
    node_selector: Selector = Selector()
    with_nodes: bool = False
    """The nodes and all of their devices are part of the answer."""
    whole_jobs: bool = False
    """A job on a selected node needs the samples of its pods on other nodes too."""

    @property
    def narrows_nodes(self) -> bool:
        return bool(self.node_names or self.node_selector.terms)


def select_nodes(nodes: Collection[Node], selection: Selection) -> list[Node]:
    known = {node.name for node in nodes}
    for name in selection.node_names:
        if name not in known:
            near = _near_names(name, known)
            raise NotFoundError(f'no node "{name}".' + (f" Did you mean {', '.join(near)}?" if near else ""))
    wanted = selection.node_names or known
    selected = (node for node in nodes if node.name in wanted and selection.node_selector.matches(node.labels))
    return sorted(selected, key=lambda node: natural_order(node.name))


def select_jobs(jobs: Sequence[Job], nodes: Collection[Node], selection: Selection) -> list[Job]:
    node_names = _selected_node_names(nodes, selection)
    if selection.job_name:
        selected = [_find_job(jobs, selection.job_name, selection)]
    else:
        selected = [job for job in jobs if _is_listed(job, selection)]
    if node_names is None:
        return selected
    return [job for job in selected if any(pod.node in node_names for pod in job.allocated_pods())]


def sampled_instances(jobs: Iterable[Job], nodes: Collection[Node], selection: Selection) -> list[Instance]:
    """Return the instances of the selected jobs whose samples the answer needs."""
    node_names = None if selection.whole_jobs else _selected_node_names(nodes, selection)
    return [
        instance
        for job in jobs
        for instance in job.instances
        if instance.allocated and (node_names is None or instance.pod.node in node_names)
    ]


def scrape_targets(state: ClusterState, selection: Selection) -> Targets:
    jobs = select_jobs(state.jobs, state.nodes, selection)
    pods = [instance.pod for instance in sampled_instances(jobs, state.nodes, selection)]
    shown_nodes = select_nodes(state.nodes, selection) if selection.with_nodes else ()
    nodes = {pod.node for pod in pods if pod.node} | {node.name for node in shown_nodes if node.has_gpus}
    return Targets(gpu_pods=pods, nodes=frozenset(nodes), listed_pods=state.pods)


def only_instance(job: Job, name: str) -> Job:
    if selected := tuple(instance for instance in job.instances if instance.pod.name == name):
        return replace(job, instances=selected)
    names = [instance.pod.name for instance in job.instances]
    near = _near_names(name, names)
    advice = f"Did you mean {', '.join(near)}?" if near else f"It has {join_truncated(names, 5) or 'no pods'}."
    raise NotFoundError(f'job {job.name} has no instance "{name}". {advice}')


def _selected_node_names(nodes: Collection[Node], selection: Selection) -> set[str] | None:
    return {node.name for node in select_nodes(nodes, selection)} if selection.narrows_nodes else None


def _is_listed(job: Job, selection: Selection) -> bool:
    if selection.all_jobs:
        relevant = job.uses_gpus or job.training
    else:
        relevant = bool(job.allocated or (not job.finished and job.requested))
    return (
        relevant
        and (not selection.kind or job.kind.matches(selection.kind))
        and (not selection.owner or selection.owner.casefold() == (job.owner or "").casefold())
        and selection.job_selector.matches(job.labels)
    )


def _find_job(jobs: Sequence[Job], name: str, selection: Selection) -> Job:
    """Return the one job of this name. A wrapper is also found by the name of what it wraps."""

    def is_named(job: Job) -> bool:
        names = ((job.kind, job.name), *job.wraps)
        return any(
            job_name == name and (not selection.kind or kind.matches(selection.kind)) for kind, job_name in names
        )

    def as_typed(job: Job, job_name: str) -> str:
        return job_name if job.namespace == selection.namespace else f"{job_name} -n {job.namespace}"

    matches = list(filter(is_named, jobs))
    matches = [job for job in matches if job.uses_gpus] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = join_truncated(sorted(as_typed(job, job.full_name) for job in matches), 10)
        raise UsageError(f'"{name}" fits several jobs: {choices}')
    where = f"namespace {selection.namespace}" if selection.namespace else "any namespace"
    problem = f'no {selection.kind or "job"} "{name}" in {where}.'
    for job in jobs:
        if any(instance.pod.name == name for instance in job.instances):
            raise NotFoundError(f"{problem} It is an instance: try `job {as_typed(job, job.name)} -i {name}`.")
    by_name = {job.name: as_typed(job, job.full_name if selection.kind else job.name) for job in jobs}
    near = [by_name[match] for match in _near_names(name, by_name)]
    elsewhere = " Add -A to look in all namespaces." if selection.namespace else ""
    raise NotFoundError(problem + (f" Did you mean {', '.join(near)}?" if near else elsewhere))


def _near_names(name: str, names: Iterable[str]) -> list[str]:
    known = sorted(names)
    return get_close_matches(name, known) or [other for other in known if name in other][:3]
