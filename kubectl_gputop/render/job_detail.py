"""What `job NAME` prints. In a terminal that is the job's page, and elsewhere a row for each device."""

from functools import partial

from kubectl_gputop.commands.job import JobList
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.samples import SENSORS
from kubectl_gputop.render import items, text
from kubectl_gputop.render.instances import instance_rows, instance_table
from kubectl_gputop.render.jobs import gpu_counts, job_document, job_names, problem_lines, removed_job_lines, why_hint
from kubectl_gputop.render.records import CsvColumns, item_columns, side_by_side
from kubectl_gputop.render.tables import Block, Style, paragraphs
from kubectl_gputop.render.text import Cell
from kubectl_gputop.render.views import View


def job_summary(job: Job) -> str:
    name = text.in_context(job.context, f"{job.kind.kind} {job.path}")
    line = f"{name}: {job.status}, {gpu_counts(job.allocated, job.requested)}"
    if job.usage.reporting:
        recent = job.usage.recent_duty_percent
        mean = "" if recent is None else f" ({recent:.0f}% over 10m)"
        line += f", duty {text.mean_duty(job.usage).text}{mean}, memory {text.memory_percent(job.usage).text}"
    line += f", queue {job.queue}" if job.queue else ""
    origin = "" if job.owner_key == "owner" else f" (from {job.owner_key})"
    return line + (f", owner {job.owner}{origin}." if job.owner else ".")


def _job_detail_blocks(result: JobList, wide: bool) -> list[Block]:
    blocks = removed_job_lines(result)
    for job in result.jobs:
        table = instance_table(job.instances, wide) if job.instances else Cell("It has no pods.")
        blocks += [table, Cell(""), *problem_lines(job), *why_hint([job])]
        blocks.append(Cell(job_summary(job) + text.sample_age(result.header)))
    return blocks


def _job_page_blocks(result: JobList, style: Style) -> list[Block]:
    from kubectl_gputop.render.job_page import latest_page

    return paragraphs(removed_job_lines(result), *(latest_page(job, result.header, style) for job in result.jobs))


def _instance_csv(result: JobList) -> CsvColumns:
    """Return a record for each device of each instance."""
    names, instances, devices = [], [], []
    for job in result.jobs:
        for instance, device in instance_rows(job.instances):
            names.append(items.InstanceRefItem.of(job, job=job.name, instance=instance.pod.name))
            instances.append(items.instance_item(instance))
            devices.append(items.device_item(device))
    history = ["history"] if any(job.history for job in result.jobs) else []
    return side_by_side(
        item_columns(items.InstanceRefItem, names),
        item_columns(items.InstanceItem, instances, omit=["name", "devices"], always=history),
        item_columns(items.DeviceItem, devices, omit=["node", "free", "holders"]),
        # A key that is added to any of these items, or to HistoryItem, is appended here.
        last=[
            "meanPowerWatts",
            "energyKwh",
            "cpuCores",
            "cpuLimitCores",
            "hostMemoryBytes",
            "hostMemoryLimitBytes",
            "context",
        ],
    )


JOB_DETAIL: View[JobList] = View(
    blocks=_job_detail_blocks,
    screen=_job_page_blocks,
    document=partial(job_document, with_instances=True),
    csv=_instance_csv,
    names=job_names,
    empty_table=partial(instance_table, ()),
    item_needs=SENSORS,
)
