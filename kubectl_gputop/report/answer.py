"""A question's report, short of what needs history."""

from collections.abc import Iterable, Sequence

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import Notice
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import total
from kubectl_gputop.model.reports import Question, Report
from kubectl_gputop.model.units import some
from kubectl_gputop.report.hardware import equip, model_totals, select_nodes
from kubectl_gputop.report.join import Join
from kubectl_gputop.report.selection import select_jobs, sort_jobs
from kubectl_gputop.report.usage import summarize


def answer(
    question: Question,
    every_job: Sequence[Job],
    join: Join,
    notices: Iterable[Notice],
    context: str,
    now: float,
) -> Report:
    jobs = [join.job(job) for job in select_jobs(every_job, question)]
    nodes: list[Node] = []
    strays: list[Device] = []
    if question.hardware:
        nodes, strays = equip(join, select_nodes(list(join.nodes.values()), question), jobs)
        nodes = [node for node in nodes if node.has_gpus or node.devices or node.name in question.node_names]
    if question.node_names or question.node_selector.terms:
        chosen, strays = {node.name for node in select_nodes(list(join.nodes.values()), question)}, []
        jobs = [job for job in jobs if any(one.pod.node in chosen and one.allocated for one in job.instances)]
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
        notices=(*notices, *metrics.notices, *join.notices(jobs, now), *_uncounted(jobs)),
        jobs=sort_jobs(jobs, question.sort_by),
        requested=total(job.requested for job in jobs if not job.finished),
        allocated=total(job.allocated for job in jobs),
        usage=summarize(held),
        nodes=tuple(nodes),
        models=model_totals(nodes),
        devices=devices,
    )


def _uncounted(jobs: Iterable[Job]) -> list[Notice]:
    names = [job.name for job in jobs if not (job.requested.known and job.allocated.known)]
    message = f"the totals leave out GPUs of {some(names)}: a DRA claim or training runtime does not give their number."
    return [Notice("gpus-unknown", message)] if names else []
