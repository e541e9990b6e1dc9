"""What `job NAME --since` prints, for one job or for several."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.commands.job import JobList
from kubectl_gputop.model.jobs import Instance, Job, Period
from kubectl_gputop.model.units import duration
from kubectl_gputop.render import plots, text
from kubectl_gputop.render.instances import pod_columns
from kubectl_gputop.render.job_detail import JOB_DETAIL
from kubectl_gputop.render.job_page import culprits_first, note_column, printed_page
from kubectl_gputop.render.jobs import JOBS, STATUS, identity_columns
from kubectl_gputop.render.spans import as_cells
from kubectl_gputop.render.tables import Block, Column, Style, Table, paragraphs
from kubectl_gputop.render.text import Cell, Color

# Outside a terminal, every row has room.
_UNLIMITED = Style(width=100, height=10**9)
_COMPARED_PLOT_LINES = 7


def _gpu_hours_cell(period: Period) -> Cell:
    return text.known(None if period.gpu_hours is None else f"{period.gpu_hours:.1f}")


def _period_columns(wide: bool) -> list[Column[Any]]:
    """Return the columns that instances and compared jobs have in common."""

    def column(
        header: str, cell: Callable[[Period], Cell], priority: int, is_relevant: Callable[[Period], object] = bool
    ) -> Column[Instance | Job]:
        return Column(
            header,
            lambda row: cell(row.history) if row.history else text.NOT_APPLICABLE,
            priority=priority,
            is_relevant=lambda row: row.history and is_relevant(row.history),
        )

    def has_gaps(period: Period) -> bool:
        return wide or (period.sampled_percent or 0) < 99

    def energy_cell(period: Period) -> Cell:
        return text.known(None if period.energy_kwh is None else f"{period.energy_kwh:.1f}")

    return [
        column("DUTY", lambda period: text.duty(period.mean_duty_percent), 0),
        column(
            "TENSOR",
            lambda period: text.known(period.mean_tensor_percent, "%"),
            4,
            lambda period: period.mean_tensor_percent is not None,
        ),
        column("PEAK-MEMORY", lambda period: text.size(period.peak_memory_used_bytes), 3),
        column("POWER/GPU", lambda period: text.known(period.mean_power_watts, "W"), 2),
        column("GPU-HOURS", _gpu_hours_cell, 0),
        column("KWH", energy_cell, 5).shown_if(wide),
        column("RAN", lambda period: Cell(duration(period.held_seconds)), 3),
        column("SAMPLED", lambda period: text.known(period.sampled_percent, "%"), 1, has_gaps),
    ]


def period_table(job: Job, wide: bool) -> Table[Instance]:
    columns = [*pod_columns(wide, is_brief=True), *_period_columns(wide), note_column(job)]
    return Table(columns=columns, rows=culprits_first(job))


def period_line(job: Job) -> list[Cell]:
    if (period := job.history) is None:
        return []
    length = duration(period.seconds)
    if not period.held_seconds:
        finding = "No pod of this job is on record" if period.gpu_hours is None else "None of its pods held a GPU"
        return [Cell(f"{finding} in the last {length}.")]
    sampled = period.sampled_percent or 0
    gaps = f", samples for {sampled:.0f}% of them" if sampled < 99 else ""
    duty = text.duty(period.mean_duty_percent).text
    return [Cell(f"Last {length}: mean duty {duty}, {_gpu_hours_cell(period).text} GPU-hours{gaps}.")]


def _period_blocks(result: JobList, style: Style) -> list[Block]:
    return paragraphs(
        *(printed_page(job, style, period_table(job, style.wide), period_line(job)) for job in result.jobs)
    )


def _comparison_blocks(result: JobList, style: Style) -> list[Block]:
    def plot(job: Job) -> list[Cell]:
        lines = plots.history_plots(job.history, style.width or 0, _COMPARED_PLOT_LINES)
        return [Cell(text.in_context(job.context, job.path), Color.STRONG), *as_cells(lines)]

    columns = [*identity_columns(result.header), STATUS, *_period_columns(style.wide)]
    return paragraphs([Table(columns=columns, rows=result.jobs)], *(plot(job) for job in result.jobs if job.history))


JOB_PERIOD = replace(
    JOB_DETAIL,
    blocks=lambda result, wide: _period_blocks(result, replace(_UNLIMITED, wide=wide)),
    screen=_period_blocks,
    empty_table=lambda wide: Table(columns=_period_columns(wide), rows=[]),
)
JOB_COMPARISON = replace(
    JOB_PERIOD,
    blocks=lambda result, wide: _comparison_blocks(result, replace(_UNLIMITED, wide=wide)),
    screen=_comparison_blocks,
    csv=JOBS.csv,
)
