"""Finds the clues in the tail of one container's log. No other line leaves this module, since logs may hold secrets."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubectl_gputop.failures.clues import Clue, Symptom
from kubectl_gputop.failures.log_lines import LogLine, log_lines
from kubectl_gputop.failures.signals import signal_reports
from kubectl_gputop.failures.signatures import Signature, is_wrapper, signature_of
from kubectl_gputop.failures.tracebacks import Role, TracedLine, trace
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.masking import mask_secrets

SHOWN_CHARACTERS = 300
_CHARACTERS_BEFORE_SIGNATURE = 150
# Output this near to a clue or to the exit is part of the error report, and no sign that the program went on.
_REPORT_SECONDS = 60
# The other processes of a pod may finish a step after one has failed, but no second one.
_STEPS_OF_SURVIVAL = 2

_PLAIN = Signature("", Cause.ERROR)
_WAITED = re.compile(r"(?:ran for|Timed out waiting) (\d{1,12}) ?m")
_STEP = re.compile(r"(?i)(?:\b|_)(?:step|iter|iteration|epoch|batch|loss)\b['\"]?[ :=#\[]{1,4}\d[\d.]*")
_BAR_STEP = re.compile(r"(\d[\d.]*\w{0,2})(?:/[\d.]+\w{0,2})? \[[\d:]+[<,]")
# A process that is ending or stuck prints these too.
_NO_SIGN_OF_WORK = re.compile(
    r"^\s|^wandb:|^frame #|NCCL|c10d|torch.distributed|resource_tracker|Killing subprocess"
    r"|GET /(?:metrics|health)|[Hh]eartbeat|Retrying"
)
_LOG_LEVEL = re.compile(r"\b(?:DEBUG|INFO|WARNING|WARN|ERROR)\b|Warning(?=: )")
_FAILURE_WORDS = re.compile(
    r"(?i)fail|error|unable|could not|cannot|invalid|duplicate|closed|refused|timed? ?out|\bno\b"
)


class _Error(NamedTuple):
    position: int
    """Of its line in the log."""
    line: LogLine
    signature: Signature
    is_wrapper: bool = False


def find_clues(pod: str, log: str, ended_at: float | None = None) -> list[Clue]:
    """Return the errors that the program did not outlive. Each line of `log` starts with the kubelet's timestamp."""
    traced = trace(log_lines(log, ended_at))
    errors = list(_errors(traced))
    worked_until = _last_work(traced, errors, ended_at or math.inf)
    errors = [error for error in errors if error.position > worked_until]
    if any(not error.is_wrapper and error.signature.meaning is not Symptom.TEARDOWN for error in errors):
        errors = [error for error in errors if not error.is_wrapper]
    return [_clue(pod, error) for error in errors]


def _errors(traced: Sequence[TracedLine]) -> Iterator[_Error]:
    """Yield the lines that report a signal, match a signature, end a traceback or give NCCL's last error."""
    reports = signal_reports((position, line) for position, (line, role) in enumerate(traced) if role is not Role.QUOTE)
    signals = {report.position: report for report in reports}
    previous: dict[int | None, str] = {}
    for position, (line, role) in enumerate(traced):
        if role is Role.QUOTE or line.is_bar:
            continue
        is_last_error = previous.get(line.process_rank, "").endswith("Last error:") and _tells_of_failure(line.text)
        previous[line.process_rank], signature = line.text, _signature_of(line.text, role)
        if not signature and (report := signals.get(position)):
            yield _Error(position, report.line, Signature("", Symptom.TEARDOWN) if report.is_sigterm else _PLAIN)
        elif role is Role.HANDLED and (signature or _PLAIN).meaning is Cause.ERROR:
            continue
        elif signature or is_last_error or role is Role.EXCEPTION:
            signature = signature or _PLAIN
            yield _Error(position, line, signature, signature.meaning is Cause.ERROR and is_wrapper(line.text))


def _signature_of(text: str, role: Role) -> Signature | None:
    """Return a line's signature, unless the line only quotes it: in a prompt, a shell's trace or a mere warning."""
    signature = signature_of(text)
    if not signature or role is not Role.OUTSIDE or signature.meaning is Symptom.TEARDOWN:
        return signature
    level = _LOG_LEVEL.search(text[: text.find(signature.text)])
    if text.startswith(("+ ", "++ ")) or (level and level[0] in ("DEBUG", "INFO")):
        return None
    if level and level[0] in ("WARNING", "Warning"):
        return None if signature.meaning is Cause.ERROR else signature._replace(is_certain=False)
    return signature


def _tells_of_failure(text: str) -> bool:
    return bool(_FAILURE_WORDS.search(text)) and not re.search(r"\b(?:DEBUG|INFO)\b", text)


def _last_work(traced: Sequence[TracedLine], errors: Sequence[_Error], ended_at: float) -> int:
    """Return the position of the last line that shows that the program went on, so that no error before it counts."""
    error_positions = {error.position for error in errors}
    error_times = sorted(error.line.time for error in errors)
    # Steps that were buffered come out after a fatal error. After a mere warning, they are real.
    failures = [error for error in errors if error.signature.meaning is not Symptom.TEARDOWN]
    is_fatal = failures and (
        failures[-1].signature.is_certain or traced[failures[-1].position].role is not Role.OUTSIDE
    )
    last_error = failures[-1].position if is_fatal else len(traced)
    steps: set[str] = set()
    for position in reversed(range(len(traced))):
        line, role = traced[position]
        if position in error_positions:
            # Steps count only between one error and the next.
            if len(steps) >= _STEPS_OF_SURVIVAL:
                return position
            steps.clear()
        elif role is Role.OUTSIDE and (line.is_bar or not _NO_SIGN_OF_WORK.search(line.text)):
            step = _step_of(line)
            if not _is_near(line.time, error_times) and (step or line.time < ended_at - _REPORT_SECONDS):
                return position
            if step and position < last_error:
                steps.add(step)
    return -1


def _step_of(line: LogLine) -> str | None:
    """Return what tells one step of training from the next, if the line reports one."""
    if line.is_bar:
        return next(reversed(_BAR_STEP.findall(line.text)), None)
    return " ".join(_STEP.findall(line.text)) or None


def _is_near(time: float, ordered_times: Sequence[float]) -> bool:
    nearest = bisect_left(ordered_times, time - _REPORT_SECONDS)
    return nearest < len(ordered_times) and ordered_times[nearest] <= time + _REPORT_SECONDS


def _clue(pod: str, error: _Error) -> Clue:
    line, signature = error.line, error.signature
    waited = _WAITED.search(line.text) if signature.meaning is Symptom.TIMEOUT else None
    return Clue(
        meaning=signature.meaning,
        is_certain=signature.is_certain,
        source="log",
        text=excerpt(line.text, signature.text),
        time=line.time,
        pod=pod,
        process_rank=line.process_rank,
        waited_seconds=int(waited[1]) / 1000 if waited else 0,
    )


def excerpt(line: str, signature: str = "") -> str:
    """Return the part of an error's line that is shown. It is masked first, since a cut could hide a secret's name."""
    text = mask_secrets(line.strip())
    start = max(0, text.find(signature) - _CHARACTERS_BEFORE_SIGNATURE) if len(text) > SHOWN_CHARACTERS else 0
    end = start + SHOWN_CHARACTERS
    return ("…" if start else "") + text[start:end] + ("…" if len(text) > end else "")
