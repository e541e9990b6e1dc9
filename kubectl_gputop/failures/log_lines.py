"""Splits a container's log into lines as a terminal would show them, without colours or progress bars."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

_SEARCHED_CHARACTERS = 2000
# Hours of a progress bar are one line, of which only the end matters.
_REDRAWS = 5
_MAX_LINE_CHARACTERS = 100_000

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\]8;[^\x1b\x07]*(?:\x07|\x1b\\))|\x00+")
_BAR_END = re.compile(r"(?:/[\d.]+\w{0,2}|\dit) \[[\d:]+[<,][^\]]{0,400}\]")
# A tool that saves what the terminal showed leaves the end of a bar behind an error that was printed over it.
_OVERWRITTEN_BAR = re.compile(r"[\w.]{1,200}(?:Error|Exception): ")
_JSON_TRACEBACK = re.compile(r'Traceback \(most recent call last\):(?:[^"\\]|\\.|"(?!\s*[,}]\s*(?:"|$)))*')
_RANK_PREFIX = re.compile(r"(?:\[\w{1,20}\]:)??\[rank(\d{1,7})\]: ?|\[\d{1,7},(\d{1,7})\]<std(?:out|err)>: ?")


class LogLine(NamedTuple):
    """What a process printed. A progress bar is a line of its own."""

    time: float
    process_rank: int | None
    text: str
    is_bar: bool = False


def log_lines(log: str, ended_at: float | None) -> list[LogLine]:
    """Read a log whose lines start with the kubelet's timestamps. `ended_at` is when the container ended."""
    records = list(log_records(log))
    next_times = [*(time for time, _ in records[1:]), ended_at]
    return [
        # The runtime dates a line by its first piece, so what follows a bar is nearer in time to the next line.
        line._replace(time=max(time, next_time or time)) if "\r" in text and not line.is_bar else line
        for (time, text), next_time in zip(records, next_times, strict=False)
        for line in _lines_of(time, text)
    ]


def log_records(log: str) -> Iterator[tuple[float, str]]:
    for record in log.split("\n"):
        stamp, _, text = record.partition(" ")
        try:
            yield datetime.fromisoformat(stamp).timestamp(), text.rstrip()
        except ValueError:
            continue


def _lines_of(time: float, record: str) -> Iterator[LogLine]:
    for redraw in record.rsplit("\r", _REDRAWS)[-_REDRAWS:]:
        text = _ESCAPE.sub("", redraw[:_MAX_LINE_CHARACTERS])
        # A JSON log has a whole traceback in one string, and other fields after it.
        traceback = _JSON_TRACEBACK.search(text) if "(most recent call last):\\n" in text else None
        for part in traceback[0].split("\\n") if traceback else (text,):
            if bar_end := max((match.end() for match in _BAR_END.finditer(part)), default=0):
                is_bar = not _OVERWRITTEN_BAR.match(part)
                yield LogLine(time, None, part[:bar_end][-_SEARCHED_CHARACTERS:], is_bar)
            if rest := part[bar_end:][:_SEARCHED_CHARACTERS].rstrip():
                prefix = _RANK_PREFIX.match(rest)
                rank = int(prefix[1] or prefix[2]) if prefix else None
                yield LogLine(time, rank, rest[prefix.end() :] if prefix else rest)
