"""The job table, and one job's instances."""

from collections.abc import Sequence
from typing import NamedTuple

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Instance, Job, RemovedJob, Status
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.reports import Report
from kubectl_gputop.model.units import duration, number, pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.devices import gpu_cell, measure_columns, sample_age
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color

SEVERITY_TONES = {Severity.ERROR: Color.BAD, Severity.WARNING: Color.WARN, Severity.UNKNOWN: Color.WARN}
_STATUS_TONES = {Status.FAILED: Color.BAD, Status.PARTIAL: Color.WARN, Status.PENDING: Color.WARN}


class InstanceRow(NamedTuple):
    instance: Instance
    device: Device


def note(job: Job) -> Cell:
    if finding := next((finding for finding in job.findings if not finding.exempted_by), None):
        return Cell(finding.note, SEVERITY_TONES.get(finding.severity, Color.FAINT))
    if job.queued and job.queue:
        return Cell(f"queued in {job.queue}: {job.reason}", Color.FAINT)
    return Cell(job.reason or (f"{job.findings[0].id} ignored" if job.findings else ""), Color.FAINT)


def identity_columns(all_namespaces: bool) -> list[Column[Job]]:
    return [
        Column("NAMESPACE", lambda job: Cell(job.namespace), all_namespaces, 1),
        Column("NAME", lambda job: Cell(job.name)),
        Column(
            "KIND",
            lambda job: Cell("VolcanoJob" if job.kind.group == "batch.volcano.sh" else job.kind.kind),
            priority=4,
        ),
    ]


def job_table(report: Report, wide: bool) -> Table[Job]:
    jobs = report.jobs
    columns: list[Column[Job]] = [
        *identity_columns(report.namespace is None),
        Column("STATUS", lambda job: Cell(job.status, _STATUS_TONES.get(job.status, Color.PLAIN)), priority=2),
        Column(
            "REQUESTED",
            lambda job: text.gpus(job.requested),
            priority=3,
            order=lambda job: job.requested.gpus,
        ),
        Column("ALLOCATED", lambda job: text.gpus(job.allocated), order=lambda job: job.allocated.gpus),
        Column(
            "SHARES",
            lambda job: text.shares(job.allocated.shares, job.requested.shares),
            any(job.requested.shares or job.allocated.shares for job in jobs),
            5,
            lambda job: job.allocated.shares,
        ),
        Column("DUTY", lambda job: text.mean_duty(job.usage), order=lambda job: job.usage.duty_percent),
        Column(
            "MEMORY",
            lambda job: text.memory_percent(job.usage),
            priority=1,
            order=lambda job: job.usage.memory_percent,
        ),
        Column("POWER", lambda job: text.known(job.usage.power_watts, "W"), wide, 8),
        Column(
            "AGE",
            lambda job: text.age(report.now, job.created_at),
            priority=6,
            order=lambda job: job.created_at and -job.created_at,
        ),
        Column("NODE", lambda job: text.optional(job.chief.node if job.chief else None), priority=7),
        Column("NODE-IP", lambda job: text.optional(job.chief.node_ip if job.chief else None), wide, 9),
        Column("QUEUE", lambda job: text.optional(job.queue), wide, 9),
        Column("NOTE", note),
    ]
    return Table(columns, jobs, trims_last=True)


def totals(allocated: GpuCount, requested: GpuCount) -> str:
    def bound(amount: GpuCount) -> str:
        return "" if amount.known else "at least "

    line = (
        f"{bound(allocated)}{pluralize(allocated.gpus, 'GPU')} allocated, {bound(requested)}{requested.gpus} requested"
    )
    if allocated.shares or requested.shares:
        line += f"; {pluralize(allocated.shares, 'share')} allocated, {number(requested.shares)} requested"
    return line


def departure_line(departure: RemovedJob, now: float) -> str:
    job, fate = departure.job, "was deleted" if departure.deleted else departure.status.lower()
    return f"{job.kind.kind} {job.namespace}/{job.name} {fate} {duration(now - departure.at)} ago."


def _departures(report: Report) -> list[Block]:
    return [Cell(departure_line(departure, report.now), Color.FAINT) for departure in report.departed[-5:]]


def job_blocks(report: Report, wide: bool) -> list[Block]:
    if not report.jobs:
        return _departures(report)
    summary = f"Total: {totals(report.allocated, report.requested)}.{sample_age(report)}"
    return [job_table(report, wide), Cell(""), *_departures(report), Cell(summary)]


def instance_rows(instances: Sequence[Instance]) -> list[InstanceRow]:
    """An instance without samples keeps one row; one with some shows a row for each GPU that has none."""
    rows = []
    for instance in instances:
        silent = instance.usage.expected - len(instance.devices) if instance.devices else 1
        devices = (*instance.devices, *(Device(card=f"?{place}") for place in range(silent)))
        rows += [InstanceRow(instance, device) for device in devices]
    return rows


def instance_status(instance: Instance) -> Cell:
    pod = instance.pod
    return Cell(pod.status, Color.BAD if pod.crashing or pod.phase == "Failed" else Color.PLAIN)


def _process_ranks(row: InstanceRow) -> Cell:
    ranks = row.instance.process_ranks
    return Cell("-" if ranks is None else "-".join(map(str, dict.fromkeys(ranks))))


def rank_cell(instance: Instance) -> Cell:
    return Cell("-", Color.FAINT) if instance.rank is None else Cell(str(instance.rank))


def _of_device(column: Column[Device]) -> Column[InstanceRow]:
    order = column.order
    return Column(
        column.header,
        lambda row: column.cell(row.device),
        True,
        column.priority,
        order and (lambda row: order(row.device)),
    )


def instance_table(instances: Sequence[Instance], wide: bool) -> Table[InstanceRow]:
    columns: list[Column[InstanceRow]] = [
        Column("INSTANCE", lambda row: Cell(row.instance.pod.name), priority=1),
        Column("ROLE", lambda row: Cell(row.instance.role or "-"), wide, 6),
        Column(
            "NODE-RANK",
            lambda row: rank_cell(row.instance),
            any(one.rank is not None for one in instances),
            5,
        ),
        Column("RANKS", _process_ranks, wide and any(one.process_ranks for one in instances), 6),
        Column("STATUS", lambda row: instance_status(row.instance), priority=4),
        Column("RESTARTS", lambda row: Cell(str(row.instance.pod.restarts)), wide, 6),
        Column("NODE", lambda row: text.optional(row.instance.pod.node), priority=3),
        Column("GPU", lambda row: gpu_cell(row.device) if row.instance.requested else Cell("-", Color.FAINT)),
        *map(_of_device, measure_columns()),
        Column("MODEL", lambda row: text.known(row.device.model), wide, 7),
        Column("UUID", lambda row: text.known(row.device.uuid), wide, 8),
    ]
    return Table(columns, instance_rows(instances))


def finding_line(finding: Finding) -> Cell:
    ignored = f" (ignored by the annotation on {finding.exempted_by})" if finding.exempted_by else ""
    line = f"{finding.severity}: {finding.id}: {finding.message}{ignored}"
    return Cell(line, SEVERITY_TONES.get(finding.severity, Color.FAINT))


def job_summary(job: Job) -> str:
    line = f"{job.kind.kind} {job.namespace}/{job.name}: {job.status}, {totals(job.allocated, job.requested)}"
    if job.usage.reporting:
        line += f", duty {text.mean_duty(job.usage).text}, memory {text.memory_percent(job.usage).text}"
    return line + (f", queue {job.queue}." if job.queue else ".")


def remarks(job: Job) -> list[Cell]:
    lines = [finding_line(finding) for finding in job.findings]
    if job.reason and not any(job.reason.rstrip(".") in finding.message for finding in job.findings):
        lines.append(Cell(f"Reason: {job.reason}", Color.WARN))
    return lines


def detail_blocks(report: Report, wide: bool) -> list[Block]:
    blocks = _departures(report)
    for job in report.jobs:
        if heading := remarks(job):
            blocks += [*heading, Cell("")]
        table = instance_table(job.instances, wide) if job.instances else Cell("It has no pods.")
        blocks += [table, Cell(""), Cell(job_summary(job) + sample_age(report))]
    return blocks
