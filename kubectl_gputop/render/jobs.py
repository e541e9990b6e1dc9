"""What `job` and `job NAME` print: the job table, its sort orders, and the lines that describe one job."""

import shlex
from collections.abc import Iterable, Sequence
from functools import partial

from msgspec import UNSET

from kubectl_gputop.commands.job import JobList
from kubectl_gputop.model.findings import Finding, Severity
from kubectl_gputop.model.jobs import Job, RemovedJob, Status
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.samples import SENSORS
from kubectl_gputop.model.units import duration, number, pluralize
from kubectl_gputop.render import device_sums, items, text
from kubectl_gputop.render.documents import Document, build_document
from kubectl_gputop.render.instances import instance_rows, instance_table
from kubectl_gputop.render.records import CsvColumns, item_columns, side_by_side
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color, CommandCell
from kubectl_gputop.render.views import View

_SEVERITY_COLORS = {Severity.ERROR: Color.BAD, Severity.WARNING: Color.WARN, Severity.UNKNOWN: Color.WARN}
_STATUS_COLORS = {Status.FAILED: Color.BAD, Status.PARTIAL: Color.WARN, Status.PENDING: Color.WARN}
_MAX_REMOVED_LINES = 5


def _kind_cell(job: Job) -> Cell:
    # Volcano calls its kind Job, as Kubernetes does.
    return Cell("VolcanoJob" if job.kind.group == "batch.volcano.sh" else job.kind.kind)


def _note_cell(job: Job) -> Cell:
    if finding := next((finding for finding in job.findings if not finding.exempted_by), None):
        return Cell(finding.note, _SEVERITY_COLORS.get(finding.severity, Color.FAINT))
    if job.queued and job.queue:
        return Cell(f"queued in {job.queue}: {job.reason}", Color.FAINT)
    return Cell(job.reason or (f"{job.findings[0].id} ignored" if job.findings else ""), Color.FAINT)


NAMESPACE: Column[Job] = Column("NAMESPACE", lambda job: Cell(job.namespace), priority=1)
NAME: Column[Job] = Column("NAME", lambda job: Cell(job.name))
KIND: Column[Job] = Column("KIND", _kind_cell, priority=4)
STATUS: Column[Job] = Column(
    "STATUS", lambda job: Cell(job.status, _STATUS_COLORS.get(job.status, Color.PLAIN)), priority=2
)
REQUESTED: Column[Job] = Column(
    "REQUESTED", lambda job: text.gpus(job.requested), sort_key=lambda job: (job.requested.gpus,), priority=3
)
ALLOCATED: Column[Job] = Column(
    "ALLOCATED", lambda job: text.gpus(job.allocated), sort_key=lambda job: (job.allocated.gpus,)
)
GPUS: Column[Job] = Column(
    "GPUS",
    lambda job: Cell(f"{text.gpus(job.allocated).text}/{text.gpus(job.requested).text}"),
    sort_key=lambda job: (job.requested.gpus, job.requested.shares),
)
SHARES: Column[Job] = Column(
    "SHARES",
    lambda job: text.shares(job.allocated.shares, job.requested.shares),
    sort_key=lambda job: (job.allocated.shares,),
    priority=5,
)
DUTY: Column[Job] = device_sums.DUTY.through(lambda job: job.usage)
RECENT_DUTY: Column[Job] = device_sums.RECENT_DUTY.through(lambda job: job.usage)
MEMORY: Column[Job] = device_sums.MEMORY.with_priority(2).through(lambda job: job.usage)
POWER: Column[Job] = device_sums.POWER.with_priority(8).through(lambda job: job.usage)
NODE: Column[Job] = Column("NODE", lambda job: text.optional(job.chief.node if job.chief else None), priority=7)
NODE_IP: Column[Job] = Column(
    "NODE-IP", lambda job: text.optional(job.chief.node_ip if job.chief else None), priority=9
)
OWNER: Column[Job] = Column("OWNER", lambda job: text.optional(job.owner), priority=5)
QUEUE: Column[Job] = Column("QUEUE", lambda job: text.optional(job.queue), priority=9)
NOTE: Column[Job] = Column("NOTE", _note_cell)


def _age_column(now: float) -> Column[Job]:
    return Column(
        "AGE",
        lambda job: text.age(now, job.created_at),
        sort_key=lambda job: (None if job.created_at is None else -job.created_at,),
        priority=6,
    )


# The order by age is the same at any time.
_SORT_COLUMNS = {column.id: column for column in (GPUS, DUTY, MEMORY, _age_column(now=0), NAME)}


def sort_jobs(jobs: Iterable[Job], column_id: str) -> tuple[Job, ...]:
    """Sort jobs as `--sort-by` does: by that column, and then by namespace and name."""
    by_identity = sorted(jobs, key=lambda job: (job.namespace, job.name, job.kind.kind, job.uid or ""))
    return tuple(_SORT_COLUMNS[column_id].sort(by_identity))


def identity_columns(header: Header) -> list[Column[Job]]:
    return [NAMESPACE.shown_if(header.namespace is None), NAME, KIND]


def job_table(jobs: Sequence[Job], header: Header, wide: bool, compact: bool = False) -> Table[Job]:
    """Return the job table. The compact form has allocated and requested GPUs in one column."""
    columns = [
        *identity_columns(header),
        OWNER.shown_if_any(lambda job: job.owner),
        STATUS,
        *([GPUS] if compact else [REQUESTED, ALLOCATED]),
        SHARES.shown_if_any(lambda job: job.requested.shares or job.allocated.shares),
        DUTY,
        RECENT_DUTY,
        MEMORY,
        POWER.shown_if(wide),
        _age_column(header.now),
        NODE,
        NODE_IP.shown_if(wide),
        QUEUE.shown_if(wide),
        NOTE,
    ]
    return Table(columns=columns, rows=jobs, ends_in_prose=True)


def _totals(allocated: GpuCount, requested: GpuCount) -> str:
    def bound(count: GpuCount) -> str:
        return "" if count.known else "at least "

    line = (
        f"{bound(allocated)}{pluralize(allocated.gpus, 'GPU')} allocated, {bound(requested)}{requested.gpus} requested"
    )
    if allocated.shares or requested.shares:
        line += f"; {pluralize(allocated.shares, 'share')} allocated, {number(requested.shares)} requested"
    return line


def removed_job_line(removed: RemovedJob, now: float) -> str:
    job, outcome = removed.job, "was deleted" if removed.deleted else removed.status.lower()
    return text.in_context(job.context, f"{job.kind.kind} {job.path} {outcome} {duration(now - removed.at)} ago.")


def _removed_job_lines(result: JobList) -> list[Block]:
    latest = result.departed[-_MAX_REMOVED_LINES:]
    return [Cell(removed_job_line(removed, result.header.now), Color.FAINT) for removed in latest]


def finding_message(finding: Finding) -> str:
    return finding.message + (f" (ignored by the annotation on {finding.exempted_by})" if finding.exempted_by else "")


def finding_line(finding: Finding) -> Cell:
    line = f"{finding.severity}: {finding.id}: {text.in_context(finding.context, finding_message(finding))}"
    return Cell(line, _SEVERITY_COLORS.get(finding.severity, Color.FAINT))


def job_summary(job: Job) -> str:
    name = text.in_context(job.context, f"{job.kind.kind} {job.path}")
    line = f"{name}: {job.status}, {_totals(job.allocated, job.requested)}"
    if job.usage.reporting:
        recent = job.usage.recent_duty_percent
        mean = "" if recent is None else f" ({recent:.0f}% over 10m)"
        line += f", duty {text.mean_duty(job.usage).text}{mean}, memory {text.memory_percent(job.usage).text}"
    line += f", queue {job.queue}" if job.queue else ""
    origin = "" if job.owner_key == "owner" else f" (from {job.owner_key})"
    return line + (f", owner {job.owner}{origin}." if job.owner else ".")


def problem_lines(job: Job) -> list[Cell]:
    """Return a job's findings, and the reason for its status unless a finding quotes it."""
    lines = [finding_line(finding) for finding in job.findings]
    if job.reason and not any(job.reason.rstrip(".") in finding.message for finding in job.findings):
        lines.append(Cell(f"Reason: {job.reason}", Color.WARN))
    return lines


def _job_blocks(result: JobList, wide: bool) -> list[Block]:
    failed = f"{pluralize(result.recently_failed, 'job')} failed in the last 24h (--all)."
    failures = [Cell(failed, Color.WARN)] if result.recently_failed else []
    if not result.jobs:
        return [*_removed_job_lines(result), *failures]
    table, hint = job_table(result.jobs, result.header, wide), _why_hint(result.jobs)
    return [table, Cell(""), *_removed_job_lines(result), totals_line(result), *hint, *failures]


def totals_line(result: JobList) -> Cell:
    return Cell(f"Total: {_totals(result.totals.allocated, result.totals.requested)}.{text.sample_age(result.header)}")


def _why_hint(jobs: Sequence[Job]) -> list[Cell]:
    """Suggest `why` for the first job about which it can say more than a table."""
    for job in jobs:
        if job.status not in (Status.RUNNING, Status.SUCCEEDED) or job.reason:
            is_ambiguous = sum((other.namespace, other.name) == (job.namespace, job.name) for other in jobs) > 1
            words = ["kubectl", "gputop", "why", job.full_name if is_ambiguous else job.name, "-n", job.namespace]
            words += ["--context", job.context] if job.context else []
            return [CommandCell(f"For the cause: {shlex.join(words)}", Color.FAINT)]
    return []


def _job_detail_blocks(result: JobList, wide: bool) -> list[Block]:
    blocks = _removed_job_lines(result)
    for job in result.jobs:
        table = instance_table(job.instances, wide) if job.instances else Cell("It has no pods.")
        blocks += [table, Cell(""), *problem_lines(job), *_why_hint([job])]
        blocks.append(Cell(job_summary(job) + text.sample_age(result.header)))
    return blocks


def job_document(result: JobList, with_instances: bool = False, **extra: object) -> Document:
    requested, allocated = result.totals.requested, result.totals.allocated
    return build_document(
        "JobList",
        result.header,
        totals={
            "requestedGpus": requested.gpus,
            "allocatedGpus": allocated.gpus,
            "requestedShares": items.rounded(requested.shares, 6),
            "allocatedShares": items.rounded(allocated.shares, 6),
        },
        items=[items.job_item(job, with_instances) for job in result.jobs],
        departed=[items.removed_job_item(removed) for removed in result.departed] or UNSET,
        **extra,
    )


def job_names(result: JobList) -> list[str]:
    return [job.full_name for job in result.jobs]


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


JOBS: View[JobList] = View(
    blocks=_job_blocks,
    document=job_document,
    csv=lambda result: item_columns(items.JobItem, [items.job_item(job) for job in result.jobs]),
    names=job_names,
    nothing="No GPU jobs found",
    empty_table=lambda wide: job_table((), Header(now=0), wide),
    item_needs=POWER.needs,
)
JOB_DETAIL: View[JobList] = View(
    blocks=_job_detail_blocks,
    document=partial(job_document, with_instances=True),
    csv=_instance_csv,
    names=job_names,
    empty_table=partial(instance_table, ()),
    item_needs=SENSORS,
)
