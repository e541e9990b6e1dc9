"""The tables that look back: `idle`, and `job NAME --since`."""

from collections.abc import Callable, Sequence

from kubectl_gputop.model.jobs import Idleness, Instance, Job, Period
from kubectl_gputop.model.reports import Report
from kubectl_gputop.model.units import duration, gibibytes, pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.devices import sample_age
from kubectl_gputop.render.jobs import identity_columns, instance_status, job_summary, rank_cell, remarks
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color

_SPARKLINE_WIDTH = 30


def _idle_column(header: str, words: Callable[[Job, Idleness], str]) -> Column[Job]:
    return Column(header, lambda job: Cell(words(job, job.idleness) if job.idleness else ""))


def _bound(idle: Idleness) -> str:
    return ">" if idle.at_least else ""


def idle_blocks(report: Report, wide: bool) -> list[Block]:
    identity = identity_columns(report.namespace is None)
    exempt = any(finding.exempted_by for job in report.jobs for finding in job.findings)
    columns = [
        *identity,
        _idle_column(
            "IDLE-GPUS",
            lambda job, idle: f"{idle.gpus}/{job.allocated.gpus}" if idle.gpus else pluralize(idle.shares, "share"),
        ),
        _idle_column("IDLE-FOR", lambda _, idle: _bound(idle) + duration(idle.seconds)),
        _idle_column("GPU-HOURS", lambda _, idle: f"{_bound(idle)}{idle.gpu_hours:.1f}" if idle.gpus else "-"),
        _idle_column(
            "MEMORY-HELD",
            lambda _, idle: text.NA if idle.memory_used_bytes is None else gibibytes(idle.memory_used_bytes),
        ),
        Column("STATUS", lambda job: Cell(job.status)),
        Column("NODE", lambda job: text.optional(job.findings[0].node)),
        Column("POD", lambda job: text.optional(job.findings[0].pod), wide),
        Column("NOTE", lambda job: Cell("gputop/ignore" if job.findings[0].exempted_by else "", Color.FAINT), exempt),
    ]
    blocks: list[Block] = [Table(columns, report.jobs)]
    if idle := [job.idleness for job in report.jobs if job.idleness]:
        hours = f"{'at least ' if any(one.at_least for one in idle) else ''}{sum(one.gpu_hours for one in idle):.1f}"
        gpus = pluralize(sum(one.gpus for one in idle), "idle GPU")
        blocks += [Cell(""), Cell(f"Total: {gpus}, {hours} GPU-hours wasted.{sample_age(report)}")]
    if report.unknown_jobs:
        unknown = [
            *identity,
            Column("ALLOCATED", lambda job: text.gpus(job.allocated)),
            Column("REPORTING", lambda job: Cell(str(job.usage.reporting))),
        ]
        blocks += [Cell("")] if idle else []
        blocks += [Cell("Unknown, for lack of samples:", Color.WARN), Table(unknown, report.unknown_jobs)]
    return blocks


def _hours(period: Period) -> Cell:
    return text.known(None if period.gpu_hours is None else f"{period.gpu_hours:.1f}")


def _period_table(instances: Sequence[Instance]) -> Table[Instance]:
    def column(header: str, cell: Callable[[Period], Cell], shown: bool = True) -> Column[Instance]:
        return Column(header, lambda one: cell(one.history) if one.history else Cell("-", Color.FAINT), shown)

    tensors = any(one.history and one.history.mean_tensor_percent is not None for one in instances)
    columns: list[Column[Instance]] = [
        Column("INSTANCE", lambda one: Cell(one.pod.name)),
        Column("NODE-RANK", rank_cell, any(one.rank is not None for one in instances)),
        Column("STATUS", instance_status),
        Column("NODE", lambda one: text.optional(one.pod.node)),
        column("DUTY", lambda period: Cell(text.sparkline(text.resampled(period.duty_percent, _SPARKLINE_WIDTH)))),
        column("MEAN", lambda period: text.duty(period.mean_duty_percent)),
        column("TENSOR", lambda period: text.known(period.mean_tensor_percent, "%"), tensors),
        column("PEAK-MEMORY", lambda period: Cell(text.mebibytes(period.peak_memory_used_bytes))),
        column("GPU-HOURS", _hours),
        column("RAN", lambda period: Cell(duration(period.held_seconds))),
        column("SAMPLED", lambda period: text.known(period.coverage_percent, "%")),
    ]
    return Table(columns, instances)


def period_blocks(report: Report, wide: bool) -> list[Block]:
    if not report.jobs:
        return []
    job = report.jobs[0]
    blocks: list[Block] = [*heading, Cell("")] if (heading := remarks(job)) else []
    blocks += [_period_table(job.instances) if job.instances else Cell("It has no pods."), Cell("")]
    blocks.append(Cell(job_summary(job)))
    if (period := job.history) and period.held_seconds:
        ended = f"{duration(report.now - period.end)} ago" if report.now - period.end > 60 else "now"
        blocks.append(
            Cell(
                f"Last {duration(period.seconds)}: mean duty {text.duty(period.mean_duty_percent).text}, "
                f"{_hours(period).text} GPU-hours, samples for {period.coverage_percent:.0f}% of the period. "
                f"The plots run from {duration(report.now - period.start)} ago to {ended}."
            )
        )
    elif period:
        blocks.append(Cell(f"None of its pods held a GPU in the last {duration(period.seconds)}."))
    return blocks
