"""Merges lists of jobs, groups, nodes, devices and events."""

from typing import TypeVar

from msgspec.structs import replace

from kubectl_gputop.accounting.job_groups import merge_groups, total_idle
from kubectl_gputop.accounting.timeline import worst_first
from kubectl_gputop.analysis.device_sums import summarize
from kubectl_gputop.analysis.hardware import model_totals
from kubectl_gputop.commands.device import DeviceList
from kubectl_gputop.commands.events import Timeline
from kubectl_gputop.commands.idle import IdleList
from kubectl_gputop.commands.job import GroupList, JobList, JobTotals
from kubectl_gputop.commands.node import NodeList
from kubectl_gputop.merging.answers import Answers
from kubectl_gputop.model.pods import GpuCount, total

L = TypeVar("L", bound=JobList)


def _apart(count: GpuCount) -> GpuCount:
    """Forget which DRA claims a count has, since two clusters may have claims of one name."""
    return replace(count, claims=())


def merge_jobs(answers: Answers[L]) -> L:
    results, jobs = answers.results.values(), answers.rows(lambda result: result.jobs)
    devices = (replace(device, card=f"{job.context}/{device.card}") for job in jobs for device in job.devices())
    return replace(
        answers.first,
        header=answers.header(),
        jobs=jobs,
        totals=JobTotals(
            requested=total(_apart(result.totals.requested) for result in results),
            allocated=total(_apart(result.totals.allocated) for result in results),
            usage=summarize(devices),
        ),
        recently_failed=sum(result.recently_failed for result in results),
        departed=tuple(
            replace(removed, job=replace(removed.job, context=name))
            for name, result in answers.results.items()
            for removed in result.departed
        ),
    )


def merge_job_groups(answers: Answers[GroupList]) -> GroupList:
    groups = merge_groups(
        replace(group, allocated=_apart(group.allocated), requested=_apart(group.requested))
        for result in answers.results.values()
        for group in result.groups
    )
    idle_gpus = total_idle([group.idle_gpus for group in groups])
    return replace(merge_jobs(answers), groups=tuple(groups), idle_gpus=idle_gpus)


def merge_nodes(answers: Answers[NodeList]) -> NodeList:
    nodes, devices = answers.rows(lambda result: result.nodes), answers.rows(lambda result: result.devices)
    models = model_totals(replace(node, allocated=_apart(node.allocated)) for node in nodes)
    return replace(merge_jobs(answers), nodes=nodes, devices=devices, models=models)


def merge_devices(answers: Answers[DeviceList]) -> DeviceList:
    return replace(merge_jobs(answers), devices=answers.rows(lambda result: result.devices))


def merge_idle_jobs(answers: Answers[IdleList]) -> IdleList:
    merged = merge_jobs(answers)
    return replace(
        merged,
        jobs=tuple(sorted(merged.jobs, key=lambda job: -job.idleness.gpu_hours if job.idleness else 0)),
        hung_jobs=answers.rows(lambda result: result.hung_jobs),
        unknown_jobs=answers.rows(lambda result: result.unknown_jobs),
        unknown_reasons=answers.reasons(lambda result: result.unknown_reasons),
        hung_gpu_hours=sum(result.hung_gpu_hours for result in answers.results.values()),
    )


def merge_timelines(answers: Answers[Timeline]) -> Timeline:
    return replace(
        merge_jobs(answers),
        covered_from=min(filter(None, (result.covered_from for result in answers.results.values())), default=None),
        entries=tuple(sorted(answers.rows(lambda result: result.entries), key=lambda entry: int(entry.time))),
        nodes=tuple(worst_first(answers.rows(lambda result: result.nodes))),
    )
