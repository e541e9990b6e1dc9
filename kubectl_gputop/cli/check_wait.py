"""Runs `check --wait`, and reports its progress on stderr in plain lines, which suit a CI log too."""

import time

import click

from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.commands.check import CheckQuery, CheckResult
from kubectl_gputop.commands.wait import check_until_final
from kubectl_gputop.model.errors import NotFoundError
from kubectl_gputop.model.units import duration
from kubectl_gputop.render.checks import progress_line
from kubectl_gputop.render.text import printable


def wait_with_progress(collector: Collector, query: CheckQuery, seconds: float) -> CheckResult:
    started, last_line = time.monotonic(), ""
    for attempt, is_last in check_until_final(collector, query, seconds):
        line = str(attempt) if isinstance(attempt, NotFoundError) else progress_line(attempt)
        if not is_last and line != last_line:
            click.echo(printable(f"waiting ({duration(time.monotonic() - started)}): {line}"), err=True)
        last_line = line
    if isinstance(attempt, NotFoundError):
        raise attempt
    return attempt
