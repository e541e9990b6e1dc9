"""Reads how far a job has come, from its status or from the numbers of a progress bar in its chief's log."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kubectl_gputop.failures.log_lines import log_records
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.vitals import Progress

_GRACE_SECONDS = 300
_CLOCK = r"\d{1,5}(?::\d\d){1,2}"
_TQDM = re.compile(rf"(?<![\d.])(\d{{1,12}})/(\d{{1,12}}) \[({_CLOCK})<({_CLOCK}|\?)")


class _Bar(NamedTuple):
    step: int
    total: int
    elapsed: float
    remaining: float | None
    time: float
    label: str
    """The first word before the bar. It is never shown."""


def read_progress(job: Job, lookups: Lookups, now: float) -> Progress | None:
    if job.kind.kind == "TrainJob" and (progress := lookups.trainer_progress(job, now)):
        return progress
    pod = job.chief or next(job.allocated_pods(), None)
    if pod is None or pod.phase != "Running":
        return None
    log = lookups.log_tail(pod, next(iter(pod.gpu_request.containers), None), previous=False, is_optional=True)
    return progress_in_log(log or "", now)


def progress_in_log(log: str, now: float) -> Progress | None:
    """Take the unfinished bar that has run longest for the job's. The others load files or evaluate."""
    bars = list(_bars(log))
    latest, newest = {(bar.total, bar.label): bar for bar in bars}, max((bar.time for bar in bars), default=0)
    # A bar that should long have ended when a later one was drawn has been abandoned.
    unfinished = (
        bar
        for bar in latest.values()
        if bar.step < bar.total and newest - bar.time <= 2 * (bar.remaining or 0) + _GRACE_SECONDS
    )
    if not (run := max(unfinished, key=lambda bar: bar.elapsed, default=None)):
        return None
    # A bar that has been further before is that of an epoch, and says nothing about the job's end.
    is_part = run.label == "epoch" or any(bar.total == run.total and bar.elapsed > run.elapsed for bar in bars)
    return Progress(
        source="log",
        age_seconds=max(0, now - run.time),
        step=run.step,
        total_steps=run.total,
        remaining_seconds=None if is_part else run.remaining,
        is_of_epoch=is_part,
    )


def _bars(log: str) -> Iterator[_Bar]:
    for time, text in log_records(log):
        # The runtime dates a line by its first piece, and a bar redraws itself within one line.
        first_elapsed: dict[str, float] = {}
        for redraw in text.split("\r"):
            if not (match := _TQDM.search(redraw)):
                continue
            step, total, elapsed, remaining = match.groups()
            words = re.findall("[a-z]+", redraw[: match.start()][-200:].lower())
            label = "epoch" if "epoch" in words else next(iter(words), "")
            later = _seconds(elapsed) - first_elapsed.setdefault(total, _seconds(elapsed))
            left = None if remaining == "?" else _seconds(remaining)
            yield _Bar(int(step), int(total), _seconds(elapsed), left, time + max(0, later), label)


def _seconds(clock: str) -> float:
    return sum(int(part) * 60.0**power for power, part in enumerate(reversed(clock.split(":"))))
