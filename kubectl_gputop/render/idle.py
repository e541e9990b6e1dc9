"""What `idle` prints."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from kubectl_gputop.commands.idle import IdleList
from kubectl_gputop.model.jobs import Idleness, Job
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import gibibytes, pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.documents import Document
from kubectl_gputop.render.items import IDLE_KEYS, JobItem, job_item
from kubectl_gputop.render.jobs import ALLOCATED, JOBS, NOTE, OWNER, STATUS, identity_columns, job_document, job_names
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.render.views import View


def _idle_cell(describe: Callable[[Idleness], str]) -> Callable[[Job], Cell]:
    return lambda job: Cell(describe(job.idleness) if job.idleness else "")


def _idle_gpus_cell(job: Job) -> Cell:
    if (idleness := job.idleness) is None:
        return Cell("")
    return Cell(f"{idleness.gpus}/{job.allocated.gpus}" if idleness.gpus else pluralize(idleness.shares, "share"))


def _idle_gpu_hours(idleness: Idleness) -> str:
    bound = ">" if idleness.at_least else ""
    return f"{bound}{idleness.gpu_hours:.1f}" if idleness.gpus else "-"


def _idle_memory(idleness: Idleness) -> str:
    return text.NA if idleness.memory_used_bytes is None else gibibytes(idleness.memory_used_bytes)


def idle_table(jobs: Sequence[Job], header: Header, wide: bool) -> Table[Job]:
    columns: list[Column[Job]] = [
        *identity_columns(header),
        OWNER.with_priority(1).shown_if_any(lambda job: job.owner),
        Column("MODEL", lambda job: text.optional(job.idleness.model if job.idleness else None), shown=wide),
        Column("IDLE-GPUS", _idle_gpus_cell),
        Column("IDLE-FOR", _idle_cell(lambda idleness: idleness.length)),
        Column("GPU-HOURS", _idle_cell(_idle_gpu_hours)),
        Column("MEMORY", _idle_cell(_idle_memory), priority=2),
        # Every job here is idle, so no status stands out in color.
        replace(STATUS, cell=lambda job: Cell(job.status), priority=0),
        Column("NODE", lambda job: text.optional(job.findings[0].node), priority=2),
        Column("POD", lambda job: text.optional(job.findings[0].pod), shown=wide),
        Column(
            "NOTE",
            lambda job: Cell("gputop/ignore" if job.findings[0].exempted_by else "", Color.FAINT),
            is_relevant=lambda job: any(finding.exempted_by for finding in job.findings),
        ),
    ]
    return Table(columns=columns, rows=jobs)


def _unknown_table(jobs: Sequence[Job], header: Header) -> Table[Job]:
    columns: list[Column[Job]] = [
        *identity_columns(header),
        ALLOCATED,
        Column("REPORTING", lambda job: Cell(str(job.usage.reporting))),
    ]
    return Table(columns=columns, rows=jobs)


def _idle_blocks(result: IdleList, wide: bool) -> list[Block]:
    header = result.header
    blocks: list[Block] = [idle_table(result.jobs, header, wide)]
    if result.hung_jobs:
        columns = [*identity_columns(header), OWNER.shown_if_any(lambda job: job.owner), ALLOCATED, NOTE]
        blocks += [Cell("")] if result.jobs else []
        title = (
            "These jobs are probably hung, and count in the total:"
            if result.jobs
            else "These jobs are not idle, but probably hung:"
        )
        blocks += [Cell(title, Color.WARN), Table(columns=columns, rows=result.hung_jobs)]
    if result.jobs or result.hung_jobs:
        blocks += [Cell(""), Cell(_total(result))]
    if result.unknown_jobs:
        blocks += [Cell("")] if result.jobs or result.hung_jobs else []
        blocks += [Cell("Unknown, for lack of samples:", Color.WARN), _unknown_table(result.unknown_jobs, header)]
    return blocks


def _wasted_hours(result: IdleList) -> float:
    return result.hung_gpu_hours + sum(job.idleness.gpu_hours for job in result.jobs if job.idleness)


def _total(result: IdleList) -> str:
    idle = [job.idleness for job in result.jobs if job.idleness]
    bound = "at least " if any(idleness.at_least for idleness in idle) else ""
    gpus = pluralize(sum(idleness.gpus for idleness in idle), "idle GPU")
    gpus += f" and {sum(job.allocated.gpus for job in result.hung_jobs)} hung" if result.hung_jobs else ""
    return f"Total: {gpus}, {bound}{_wasted_hours(result):.1f} GPU-hours wasted.{text.sample_age(result.header)}"


def _idle_document(result: IdleList) -> Document:
    unknown, hung = ([job_item(job) for job in jobs] for jobs in (result.unknown_jobs, result.hung_jobs))
    return job_document(result, unknown=unknown, hung=hung, wasted_gpu_hours=round(_wasted_hours(result), 2))


IDLE: View[IdleList] = View(
    blocks=_idle_blocks,
    document=_idle_document,
    csv=lambda result: item_columns(JobItem, [job_item(job) for job in result.jobs], always=IDLE_KEYS),
    names=job_names,
    nothing="No idle GPUs found",
    empty_table=lambda wide: idle_table((), Header(now=0), wide),
    item_needs=JOBS.item_needs,
)
