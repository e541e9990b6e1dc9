"""Which jobs a question is about, and in what order."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

from msgspec.structs import replace

from kubectl_gputop.model.errors import NotFoundError, UsageError
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.reports import Question
from kubectl_gputop.model.units import join_truncated

_LARGEST_FIRST: dict[str, Callable[[Job], tuple[float | None, ...]]] = {
    "gpus": lambda job: (job.requested.gpus, job.requested.shares),
    "duty": lambda job: (job.usage.duty_percent,),
    "memory": lambda job: (job.usage.memory_percent,),
    "age": lambda job: (job.created_at and -job.created_at,),
    "name": lambda job: (),
}


def sort_jobs(jobs: Iterable[Job], by: str) -> tuple[Job, ...]:
    def order(job: Job) -> tuple[object, ...]:
        measures = [float("inf") if value is None else -value for value in _LARGEST_FIRST[by](job)]
        place = (job.name, job.namespace) if by == "name" else (job.namespace, job.name)
        return *measures, *place, job.kind.kind, job.uid or ""

    return tuple(sorted(jobs, key=order))


def select_jobs(jobs: Sequence[Job], question: Question) -> list[Job]:
    if question.job_name:
        return [_named(jobs, question.job_name, question)]
    return [
        job
        for job in jobs
        if (
            job.uses_gpus or job.training
            if question.everything
            else job.allocated or (job.requested and not job.finished)
        )
        and (not question.kind or job.kind.matches(question.kind))
        and question.selector.matches(job.labels)
    ]


def _named(jobs: Sequence[Job], name: str, question: Question) -> Job:
    kind = question.kind
    found = [
        job
        for job in jobs
        if any(own == name and (not kind or its.matches(kind)) for its, own in ((job.kind, job.name), *job.wraps))
    ]
    found = [job for job in found if job.uses_gpus] or found
    if len(found) == 1:
        return found[0]

    def spelled(job: Job, name: str) -> str:
        return name if job.namespace == question.namespace else f"{name} -n {job.namespace}"

    if found:
        raise UsageError(
            f'"{name}" fits several jobs: {join_truncated(sorted(spelled(job, job.full_name) for job in found), 10)}'
        )
    where = f"namespace {question.namespace}" if question.namespace else "any namespace"
    problem = f'no {kind or "job"} "{name}" in {where}.'
    for job in jobs:
        if any(instance.pod.name == name for instance in job.instances):
            raise NotFoundError(f"{problem} It is an instance: try `job {spelled(job, job.name)} -i {name}`.")
    by_name = {job.name: spelled(job, job.full_name if kind else job.name) for job in jobs}
    near = [by_name[match] for match in near_names(name, by_name)]
    elsewhere = " Add -A to look in all namespaces." if question.namespace else ""
    raise NotFoundError(problem + (f" Did you mean {', '.join(near)}?" if near else elsewhere))


def near_names(name: str, names: Iterable[str]) -> list[str]:
    known = sorted(names)
    return get_close_matches(name, known) or [other for other in known if name in other][:3]


def only_instance(job: Job, name: str) -> Job:
    if chosen := tuple(instance for instance in job.instances if instance.pod.name == name):
        return replace(job, instances=chosen)
    names = [instance.pod.name for instance in job.instances]
    near = near_names(name, names)
    advice = f"Did you mean {', '.join(near)}?" if near else f"It has {join_truncated(names, 5) or 'no pods'}."
    raise NotFoundError(f'job {job.name} has no instance "{name}". {advice}')
