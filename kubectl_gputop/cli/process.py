"""Prepares the process: the interpreter's memory, and standard streams that may be closed, full or broken."""

import contextlib
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

from kubectl_gputop import children
from kubectl_gputop.cli import signals
from kubectl_gputop.model.errors import GputopError

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def _tune() -> None:
    """Suit the interpreter to a few threads that decode large replies."""
    # A snapshot is a million small objects without cycles; collecting among them takes a fifth of the time.
    gc.set_threshold(200_000, 50, 100)
    if sys.platform == "linux":
        # glibc keeps what each thread has freed, which doubles a live view's memory and lets it creep up.
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_ARENA_MAX, 1)
            mallopt(_M_MMAP_THRESHOLD, 256 * 1024)


class _GuardedOutput(io.RawIOBase):
    """Passes bytes on, and hands a failure to `on_error`. It also covers what libraries print."""

    def __init__(self, stream: TextIO, on_error: Callable[[OSError], None]) -> None:
        self._stream, self._on_error = stream, on_error

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, content: Any) -> int:
        try:
            written = self._stream.buffer.write(content)
            self._stream.buffer.flush()
        except OSError as error:
            self._on_error(error)
            return len(content)
        return written


def _guarded(stream: TextIO, on_error: Callable[[OSError], None], line_buffering: bool) -> TextIO:
    buffer = io.BufferedWriter(_GuardedOutput(stream, on_error))
    return io.TextIOWrapper(buffer, stream.encoding, errors="replace", line_buffering=line_buffering)


def _fail_output(error: OSError) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # What is still buffered must not fail again.
    if isinstance(error, BrokenPipeError):
        raise error
    raise GputopError(f"cannot write the output: {error.strerror}") from error


def _prepare_streams() -> None:
    """Make a failure of stdout an error of the command, and a failure of stderr no error at all."""
    # A closed stream's number would go to the next file or socket. So the null device takes it, in the order 0, 1, 2.
    # For stdin and stdout it is opened in the wrong direction, so that using them still fails.
    sys.stdin = sys.stdin or os.fdopen(os.open(os.devnull, os.O_WRONLY))
    stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    sys.stdout = _guarded(stdout, _fail_output, line_buffering=False)
    sys.stderr = _guarded(stderr, lambda error: None, line_buffering=True)


def run_process(run: Callable[[list[str]], int]) -> int:
    """Run the command line, end the children that are left, and return the exit code."""
    _tune()
    _prepare_streams()
    with signals.on_stop(signals.end_children_and_die):
        code = run(sys.argv[1:])
        children.end_all()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, GputopError):
            stream.flush()
    return code
