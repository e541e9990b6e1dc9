"""Follows Python's tracebacks through a log, behind whatever a launcher or a logger puts before each line."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from kubectl_gputop.failures.log_lines import LogLine

_HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(r'  File \\?"[^"]*", line \d')
_NAME = r"(?:[\w<>]{1,100}\.){0,20}"
_EXCEPTION = re.compile(rf"{_NAME}\w{{0,100}}(?:Error|Exception|Interrupt|SystemExit)(?:\([\w.]*\))?(?:: |:?$|\(['\"])")
# `zipfile.BadZipFile` or `TrainingDiverged`, and neither `INFO` nor `Epoch`.
_POSSIBLE_EXCEPTION = re.compile(rf"(?:\w+\.{_NAME}\w+|_?[A-Z]+[a-z0-9]+[A-Z]\w*)(?:: |$)")
_IGNORED = ("Exception ignored ", "--- Logging error ---", "Error in atexit.")
_HANDLING = "During handling of the above exception"
_NUMBERS = re.compile(r"\d+")
_MAX_PREFIX_CHARACTERS = 200
_MAX_PREFIXES = 16


class Role(Enum):
    """What a line is to a traceback."""

    OUTSIDE = auto()
    QUOTE = auto()
    """A frame or its source code, or the end of a traceback that Python ignored. It tells nothing."""
    EXCEPTION = auto()
    HANDLED = auto()
    """An exception whose handler raised another."""


class TracedLine(NamedTuple):
    """A log line without the prefix of the tracebacks that its logger has printed."""

    line: LogLine
    role: Role


class _Traceback:
    """The state of the lines that have one prefix."""

    def __init__(self, prefix: str) -> None:
        # Clocks and process ids change from line to line.
        self.prefix = re.compile(r"\d+".join(map(re.escape, _NUMBERS.split(prefix))))
        self.is_open = self.is_ignored = False
        self.last_exception: int | None = None
        self.unusual_exception: int | None = None
        """A line that ends the traceback, unless the traceback goes on. Another thread may have printed it."""


class _Tracer:
    def __init__(self) -> None:
        self.traced: list[TracedLine] = []
        self._tracebacks = {"": _Traceback("")}
        self._ignores_next = False

    def add(self, line: LogLine) -> None:
        self._learn_prefix(line.text)
        matches = ((traceback.prefix.match(line.text), traceback) for traceback in self._tracebacks.values())
        length, traceback = max(((match.end(), entry) for match, entry in matches if match), key=lambda pair: pair[0])
        text = line.text[length:]
        self.traced.append(TracedLine(line._replace(text=text), self._role(traceback, text)))

    def _learn_prefix(self, text: str) -> None:
        frame = _FRAME.search(text)
        end = frame.start() if frame else text.find(_HEADER)
        if 0 < end <= _MAX_PREFIX_CHARACTERS and (shape := _NUMBERS.sub("0", text[:end])) not in self._tracebacks:
            if len(self._tracebacks) > _MAX_PREFIXES:
                del self._tracebacks[list(self._tracebacks)[1]]
            self._tracebacks[shape] = _Traceback(text[:end])

    def _role(self, traceback: _Traceback, text: str) -> Role:
        if any(marker in text for marker in _IGNORED):
            self._ignores_next = True
            return Role.QUOTE
        if _HEADER in text:
            traceback.is_open, traceback.is_ignored, self._ignores_next = True, self._ignores_next, False
            traceback.unusual_exception = None
            return Role.QUOTE
        if _FRAME.match(text):
            self._withdraw(traceback)
            traceback.is_open = True
            return Role.QUOTE
        if text.startswith(_HANDLING):
            self._ignores_next = traceback.is_ignored
            self._change(traceback.last_exception, Role.HANDLED)
            return Role.QUOTE
        if text.lstrip().startswith("│") or (traceback.is_open and text.startswith("    ")):
            return Role.QUOTE
        return self._ending(traceback, text)

    def _ending(self, traceback: _Traceback, text: str) -> Role:
        is_ignored = traceback.is_open and traceback.is_ignored
        if _EXCEPTION.match(text):
            self._withdraw(traceback)
            traceback.is_open = False
        elif traceback.is_open and traceback.unusual_exception is None and _POSSIBLE_EXCEPTION.match(text):
            traceback.unusual_exception = len(self.traced)
        else:
            return Role.OUTSIDE
        traceback.last_exception = None if is_ignored else len(self.traced)
        return Role.QUOTE if is_ignored else Role.EXCEPTION

    def _withdraw(self, traceback: _Traceback) -> None:
        self._change(traceback.unusual_exception, Role.OUTSIDE)
        traceback.unusual_exception = None

    def _change(self, position: int | None, role: Role) -> None:
        if position is not None and self.traced[position].role is Role.EXCEPTION:
            self.traced[position] = self.traced[position]._replace(role=role)


def trace(lines: Sequence[LogLine]) -> list[TracedLine]:
    tracer = _Tracer()
    for line in lines:
        tracer.add(line)
    return tracer.traced
