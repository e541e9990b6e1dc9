"""What `job` prints: the job table, its sort orders, and the lines below it."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import UNSET, UnsetType

from kubectl_gputop.commands.job import JobList
from kubectl_gputop.model.jobs import Job, RemovedJob, Status
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import duration, number, pluralize
from kubectl_gputop.render import device_sums, items, text
from kubectl_gputop.render.documents import Document, DocumentItem, build_document
from kubectl_gputop.render.findings import finding_color, finding_line, urgency
from kubectl_gputop.render.items import Item, JobItem, RemovedJobItem
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color, CommandCell
from kubectl_gputop.render.views import View

_STATUS_COLORS = {Status.FAILED: Color.BAD, Status.PARTIAL: Color.WARN, Status.PENDING: Color.WARN}
_MAX_REMOVED_LINES = 5


def _kind_cell(job: Job) -> Cell:
    # Volcano calls its kind Job, as Kubernetes does.
    return Cell("VolcanoJob" if job.kind.group == "batch.volcano.sh" else job.kind.kind)


def _note_cell(job: Job) -> Cell:
    if finding := next((finding for finding in job.findings if not finding.exempted_by), None):
        return Cell(finding.note, finding_color(finding), brief=finding.headline)
    if job.queued and job.queue:
        return Cell(f"queued in {job.queue}: {job.reason}", Color.FAINT, brief=job.short_reason)
    ignored = f"{job.findings[0].id} ignored" if job.findings else ""
    return Cell(job.reason or ignored, Color.FAINT, brief=job.short_reason)


def _node_cell(job: Job) -> Cell:
    if job.status is not Status.FAILED:
        return text.optional(job.chief.node if job.chief else None)
    return text.known(next(filter(None, (finding.evidence.get("failedOn") for finding in job.findings)), None))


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
MEMORY: Column[Job] = device_sums.MEMORY.with_priority(3).through(lambda job: job.usage)
POWER: Column[Job] = device_sums.POWER.with_priority(8).through(lambda job: job.usage)
NODE: Column[Job] = Column("NODE", _node_cell, priority=7)
NODE_IP: Column[Job] = Column(
    "NODE-IP", lambda job: text.optional(job.chief.node_ip if job.chief else None), priority=9
)
OWNER: Column[Job] = Column("OWNER", lambda job: text.optional(job.owner), priority=2)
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


def identity_columns(header: Header, has_namesakes: bool = False) -> list[Column[Job]]:
    return [NAMESPACE.shown_if(header.namespace is None), NAME, KIND.with_priority(0) if has_namesakes else KIND]


def job_table(jobs: Sequence[Job], header: Header, wide: bool, compact: bool = False) -> Table[Job]:
    """Return the job table. The compact form has allocated and requested GPUs in one column."""
    has_namesakes = len({(job.context, job.namespace, job.name) for job in jobs}) < len(jobs)
    columns = [
        *identity_columns(header, has_namesakes),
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


def gpu_counts(allocated: GpuCount, requested: GpuCount) -> str:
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


def removed_job_lines(result: JobList) -> list[Block]:
    latest = result.departed[-_MAX_REMOVED_LINES:]
    return [Cell(removed_job_line(removed, result.header.now), Color.FAINT) for removed in latest]


def problem_lines(job: Job) -> list[Cell]:
    """Return a job's findings, and the reason for its status unless a finding quotes it."""
    lines = [finding_line(finding) for finding in job.findings]
    if job.reason and not any(job.reason.rstrip(".") in finding.message for finding in job.findings):
        lines.append(Cell(f"Reason: {job.reason}", Color.WARN))
    return lines


def _job_blocks(result: JobList, wide: bool, compact: bool = False) -> list[Block]:
    failed = f"{pluralize(result.recently_failed, 'job')} failed in the last 24h (--all)."
    failures = [Cell(failed, Color.WARN)] if result.recently_failed else []
    if not result.jobs:
        return [*removed_job_lines(result), *failures]
    table, hint = job_table(result.jobs, result.header, wide, compact), why_hint(result.jobs)
    return [table, Cell(""), *removed_job_lines(result), totals_line(result), *hint, *failures]


def totals_line(result: JobList) -> Cell:
    return Cell(
        f"Total: {gpu_counts(result.totals.allocated, result.totals.requested)}.{text.sample_age(result.header)}"
    )


def why_hint(jobs: Sequence[Job]) -> list[Cell]:
    """Suggest `why` for the job with the worst finding, or else for the first that does not simply run."""
    stalled = (job for job in jobs if job.status not in (Status.RUNNING, Status.SUCCEEDED) or job.reason)
    faulty = [(finding, job) for job in jobs for finding in job.findings if not finding.exempted_by]
    job = min(faulty, key=lambda pair: urgency(pair[0]))[1] if faulty else next(stalled, None)
    if job is None:
        return []
    words = ["kubectl", "gputop", "why", job.name_among(jobs), "-n", job.namespace]
    words += ["--context", job.context] if job.context else []
    return [CommandCell(f"Next: {shlex.join(words)}", Color.FAINT)]


class _TotalsItem(Item, kw_only=True):
    requested_gpus: int
    allocated_gpus: int
    requested_shares: float | None
    allocated_shares: float | None


class JobListDocument(DocumentItem, kw_only=True):
    """From `job` and `idle`. A live view adds `departed`, and `idle` the three keys after it."""

    kind: Literal["JobList"]
    totals: _TotalsItem
    items: list[JobItem]
    departed: list[RemovedJobItem] | UnsetType = UNSET
    unknown: list[JobItem] | UnsetType = UNSET
    hung: list[JobItem] | UnsetType = UNSET
    wasted_gpu_hours: float | UnsetType = UNSET


def job_document(result: JobList, with_instances: bool = False, **extra: object) -> Document:
    requested, allocated = result.totals.requested, result.totals.allocated
    return build_document(
        JobListDocument,
        result.header,
        totals=_TotalsItem(
            requested_gpus=requested.gpus,
            allocated_gpus=allocated.gpus,
            requested_shares=items.rounded(requested.shares, 6),
            allocated_shares=items.rounded(allocated.shares, 6),
        ),
        items=[items.job_item(job, with_instances) for job in result.jobs],
        departed=[items.removed_job_item(removed) for removed in result.departed] or UNSET,
        **extra,
    )


def job_names(result: JobList) -> list[str]:
    return [job.full_name for job in result.jobs]


JOBS: View[JobList] = View(
    blocks=_job_blocks,
    screen=lambda result, style: _job_blocks(result, wide=False, compact=True),
    document=job_document,
    csv=lambda result: item_columns(items.JobItem, [items.job_item(job) for job in result.jobs]),
    names=job_names,
    nothing="No GPU jobs found",
    empty_table=lambda wide: job_table((), Header(now=0), wide),
    item_needs=POWER.needs,
)
