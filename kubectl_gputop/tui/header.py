"""The lines at the top of the live screen: where we are, how things stand, and how current that is."""

from rich.cells import cell_len

from kubectl_gputop.commands.host import HostList
from kubectl_gputop.commands.idle import IdleList
from kubectl_gputop.commands.job import JobList
from kubectl_gputop.model.findings import Severity
from kubectl_gputop.model.jobs import Usage
from kubectl_gputop.model.units import duration, pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.findings import problem_counts
from kubectl_gputop.render.spans import Line, plain, spread, wrapped
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.tui.page import Frame


def header_lines(title: Line, frame: Frame, width: int) -> list[Line]:
    header = frame.header
    age = "no samples" if header.sample_age_seconds is None else f"{duration(header.sample_age_seconds)} old"
    source = ("simulated" if header.source == "demo" else header.source) + f", {age}"
    state: Line = [("STALE  ", "bold red")] if header.stale else []
    lines = [spread(title, [(source, "dim")], width), [*state, *_totals(frame, width - len(plain(state)))]]
    for warning in sorted(header.warnings, key=lambda warning: not warning.stale)[:2]:
        lines += wrapped(Cell(warning.message, Color.BAD if warning.stale else Color.WARN), width, 2)
    return lines


def _totals(frame: Frame, width: int) -> Line:
    if isinstance(frame, HostList):
        return [(pluralize(sum(bool(device.card) for device in frame.devices), "device"), ""), *_duty(frame.usage)]
    allocated = f"{pluralize(frame.totals.allocated.gpus, 'GPU')} allocated"
    if isinstance(frame, IdleList):
        return [(f"{allocated} to jobs with idle GPUs", ""), *_duty(frame.totals.usage)]
    free = "" if frame.free_gpus is None else f", {frame.free_gpus} free"
    before, after = _problems(frame), [*_duty(frame.totals.usage), *_hung(frame)]
    line = [*before, (f"{allocated}, {frame.totals.requested.gpus} requested{free}", ""), *after]
    return line if cell_len(plain(line)) <= width else [*before, (allocated + free, ""), *after]


def _problems(frame: JobList) -> Line:
    has_error = any(finding.severity is Severity.ERROR for finding in frame.findings)
    counts = problem_counts(frame.findings)
    return [(f"{counts}  ", (Color.BAD if has_error else Color.WARN).value)] if counts else []


def _duty(usage: Usage) -> Line:
    duty = text.mean_duty(usage)
    return [("  duty ", ""), (duty.text, duty.color.value)]


def _hung(frame: JobList) -> Line:
    """Qualify the duty, since GPUs that hang look fully busy."""
    hangs = (finding for finding in frame.findings if finding.id == "job-hung" and finding.severity is Severity.WARNING)
    gpus = sum(job.gpus for finding in hangs for job in finding.jobs)
    return [(f", with {gpus} hung", Color.WARN.value)] if gpus else []
