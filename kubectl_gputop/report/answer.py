"""A question's report, short of what needs history."""

from collections.abc import Iterable, Sequence

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import ReportWarning
from kubectl_gputop.model.jobs import Instance, Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod, total
from kubectl_gputop.model.reports import Question, Report
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.report.hardware import equip, model_totals, select_nodes
from kubectl_gputop.report.join import Join
from kubectl_gputop.report.selection import select_jobs, sort_jobs
from kubectl_gputop.report.usage import summarize


def _chosen_nodes(question: Question, nodes: Sequence[Node]) -> set[str] | None:
    narrowed = question.node_names or question.node_selector.terms
    return {node.name for node in select_nodes(nodes, question)} if narrowed else None


def _on(nodes: set[str] | None, jobs: list[Job]) -> list[Job]:
    if nodes is None:
        return jobs
    return [job for job in jobs if any(one.pod.node in nodes and one.allocated for one in job.instances)]


def _instances(question: Question, nodes: set[str] | None, jobs: Iterable[Job]) -> list[Instance]:
    """Those whose samples matter. A job is judged whole, also where it reaches beyond the chosen nodes."""
    holding = (one for job in jobs for one in job.instances if one.allocated)
    return [one for one in holding if nodes is None or question.criteria or one.pod.node in nodes]


def touched(question: Question, jobs: Sequence[Job], nodes: Sequence[Node]) -> tuple[list[Pod], set[str | None]]:
    """The GPU pods and the nodes of which the answer needs samples."""
    chosen = _chosen_nodes(question, nodes)
    pods = [one.pod for one in _instances(question, chosen, _on(chosen, select_jobs(jobs, question)))]
    shown = select_nodes(nodes, question) if question.hardware else ()
    return pods, {*(pod.node for pod in pods), *(node.name for node in shown if node.has_gpus)}


def answer(
    question: Question,
    every_job: Sequence[Job],
    join: Join,
    warnings: Iterable[ReportWarning],
    context: str,
    now: float,
) -> Report:
    chosen = _chosen_nodes(question, list(join.nodes.values()))
    jobs = [join.job(job) for job in _on(chosen, select_jobs(every_job, question))]
    nodes: list[Node] = []
    strays: list[Device] = []
    if question.hardware:
        nodes, strays = equip(join, select_nodes(list(join.nodes.values()), question), jobs)
        nodes = [node for node in nodes if node.has_gpus or node.devices or node.name in question.node_names]
        strays = strays if chosen is None else []
    devices = (*(device for node in nodes for device in node.devices), *strays)
    held = [device for job in jobs for instance in job.instances for device in instance.devices]
    oldest = min((device.sampled_at for device in devices or held if device.sampled_at), default=None)
    metrics = join.samples.metrics
    return Report(
        now=now,
        context=context,
        namespace=question.namespace,
        source=metrics.source,
        sample_age_seconds=None if oldest is None else max(0, now - oldest),
        warnings=(
            *warnings,
            *metrics.warnings,
            *join.warnings(_instances(question, chosen, jobs), now),
            *_uncounted(jobs),
        ),
        jobs=sort_jobs(jobs, question.sort_by),
        requested=total(job.requested for job in jobs if not job.finished),
        allocated=total(job.allocated for job in jobs),
        usage=summarize(held),
        nodes=tuple(nodes),
        models=model_totals(nodes),
        devices=devices,
    )


def _uncounted(jobs: Iterable[Job]) -> list[ReportWarning]:
    names = [job.name for job in jobs if not (job.requested.known and job.allocated.known)]
    message = (
        f"the totals leave out GPUs of {join_truncated(names)}: "
        "a DRA claim or training runtime does not give their number."
    )
    return [ReportWarning("gpus-unknown", message)] if names else []
