"""Finds the clues in the tail of one container's log. No other line leaves this module, since logs may hold secrets."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from kubectl_gputop.failures.attempts import Clue, Symptom
from kubectl_gputop.failures.signatures import meaning_of
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.units import MINUTE

SHOWN_CHARACTERS = 300
_SEARCHED_CHARACTERS = 2000
# Output this near to a clue is part of the error report, and no sign that the program went on.
_REPORT_SECONDS = 30
_CLEAN_UP_SECONDS = 5 * MINUTE

_RANK_PREFIX = re.compile(r"(?:\[\w{1,20}\]:)??\[rank(\d{1,7})\]: ?")
_EXCEPTION = re.compile(r"(?:[\w.<>]{1,200}\.)?[A-Z]\w{0,100}(?:: |$)")
_WAITED = re.compile(r"(?:ran for|Timed out waiting) (\d{1,12}) ?m")
_REPORTED_RANK = re.compile(r" {1,8}rank {1,12}: (\d{1,7}) \(local_rank")
_REPORTED_SIGNAL = re.compile(r" {1,8}exitcode {1,12}: -(\d{1,2}) \(pid: \d{1,10}\)(?: {1,4}\(SIG\w{1,8}\))?")
_SIGTERM = "15"


class _LogLine(NamedTuple):
    time: float
    process_rank: int | None
    text: str


def find_clues(pod: str, log: str) -> list[Clue]:
    """Return the errors that the program did not outlive. Each line of `log` starts with the kubelet's timestamp."""
    lines = list(_lines(log))
    clues = sorted([*_errors(pod, lines), *_fatal_signals(pod, lines)], key=lambda clue: clue.time)
    if not clues or lines[-1].time - clues[-1].time > _CLEAN_UP_SECONDS:
        return []
    worked_until = _last_progress(lines, [clue.time for clue in clues])
    return [clue for clue in clues if clue.time > worked_until]


def _lines(log: str) -> Iterator[_LogLine]:
    for line in log.split("\n"):
        stamp, _, text = line.partition(" ")
        try:
            time = datetime.fromisoformat(stamp).timestamp()
        except ValueError:
            continue
        # A progress bar rewrites its line, and an error may follow on the same one.
        text = text.rstrip().rpartition("\r")[2][:_SEARCHED_CHARACTERS]
        prefix = _RANK_PREFIX.match(text)
        yield _LogLine(time, int(prefix[1]), text[prefix.end() :]) if prefix else _LogLine(time, None, text)


def _errors(pod: str, lines: Sequence[_LogLine]) -> Iterator[Clue]:
    """Yield the lines that match a signature or end a traceback."""
    in_traceback: set[int | None] = set()
    for time, process_rank, text in lines:
        if text.endswith("Traceback (most recent call last):") and not text.startswith(" "):
            in_traceback.add(process_rank)
            continue
        if process_rank in in_traceback and text.startswith(" "):
            continue  # It quotes source code.
        meaning = meaning_of(text)
        if process_rank in in_traceback and _EXCEPTION.match(text):
            in_traceback.remove(process_rank)
            meaning = meaning or Cause.ERROR
        if meaning:
            waited = _WAITED.search(text) if meaning is Symptom.TIMEOUT else None
            yield Clue(
                meaning=meaning,
                source="log",
                text=text[:SHOWN_CHARACTERS].strip() + ("…" if len(text) > SHOWN_CHARACTERS else ""),
                time=time,
                pod=pod,
                process_rank=process_rank,
                waited_seconds=int(waited[1]) / 1000 if waited else 0,
            )


def _fatal_signals(pod: str, lines: Sequence[_LogLine]) -> Iterator[Clue]:
    """Yield the signals in torchrun's closing report, since a process that a signal kills prints nothing."""
    in_root_cause, process_rank = False, None
    for time, _, text in lines:
        if text.startswith(("Root Cause (first observed failure)", "Failures:")):
            in_root_cause = text.startswith("Root")
        elif in_root_cause and (rank := _REPORTED_RANK.match(text)):
            process_rank = int(rank[1])
        elif in_root_cause and (signal := _REPORTED_SIGNAL.match(text)):
            meaning = Symptom.TEARDOWN if signal[1] == _SIGTERM else Cause.ERROR
            report = " ".join(signal[0].split())
            yield Clue(meaning=meaning, source="log", text=report, time=time, pod=pod, process_rank=process_rank)


def _last_progress(lines: Sequence[_LogLine], clue_times: Sequence[float]) -> float:
    """Return the time of the last ordinary output that comes before the last clue."""
    for line in reversed(lines):
        nearest = bisect_left(clue_times, line.time - _REPORT_SECONDS)
        if nearest < len(clue_times) and clue_times[nearest] > line.time + _REPORT_SECONDS:
            return line.time
    return 0
