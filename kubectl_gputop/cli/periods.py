"""The flags that choose a past period."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import reduce
from typing import Any, TypeVar

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.units import DAY, MINUTE

F = TypeVar("F", bound=Callable[..., Any])
_MAX_DAYS = 400
_DATE = r"\d{4}-\d\d-\d\d"
_RFC_3339 = rf"{_DATE}[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)"


class PeriodOptions(ClusterOptions, frozen=True, kw_only=True):
    since: float | None
    start: str | None
    end: str | None

    def period(self, now: float, default_seconds: float) -> tuple[float, float]:
        if self.since and self.start:
            raise UsageError("give --since or --from, not both")
        end = _parse_time("--to", self.end) if self.end else now
        if end > now + MINUTE:
            raise UsageError(f"--to {self.end} is in the future")
        if self.end and re.fullmatch(_DATE, self.end):  # A date includes its day, as far as that has passed.
            end += DAY
        end = min(end, now)
        start = _parse_time("--from", self.start) if self.start else end - (self.since or default_seconds)
        if start >= end:
            raise UsageError(f"--from {self.start} is in the future" if start >= now else "--from must be before --to")
        if end - start > _MAX_DAYS * DAY:
            raise UsageError(f"the period may be at most {_MAX_DAYS} days")
        return start, end


def _parse_time(flag: str, text: str) -> float:
    try:
        if re.fullmatch(f"{_DATE}|{_RFC_3339}", text.upper()):
            moment = datetime.fromisoformat(text.upper())
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"{flag} takes a date like 2026-03-01 or a time like 2026-03-01T09:00:00Z, not {text!r}")


def period_flags(default: str) -> Callable[[F], F]:
    options = (
        click.option("--to", "end", metavar="TIME", help="Its end (now). A date includes its day."),
        click.option("--from", "start", metavar="TIME", help="Its start: an RFC 3339 time, or a date in UTC."),
        click.option("--since", type=flags.Duration("1m"), help=f"The length of the period ({default})."),
    )
    return lambda command: reduce(lambda decorated, option: option(decorated), options, command)
