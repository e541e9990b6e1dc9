"""Prepares the process: its memory, streams that may be closed or full, and signals that must leave no child behind."""

import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TextIO

from kubectl_gputop import children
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


def stop_signals() -> list[signal.Signals]:
    """Return the signals that ask us to stop. One that is ignored, as SIGHUP is under nohup, stays ignored."""
    numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def on_stop(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Let `handler` handle the stop signals inside the block."""
    previous_handlers = {number: signal.signal(number, handler) for number in stop_signals()}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def _end_children_and_die(number: int, frame: FrameType | None) -> None:
    children.end_all()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def interrupt(number: int, frame: FrameType | None) -> None:
    """Act as Ctrl-C does, once. A closing terminal sends two SIGHUPs, and the second must not stop the clean-up."""
    for stop_signal in stop_signals():
        signal.signal(stop_signal, signal.SIG_IGN)
    raise KeyboardInterrupt


def run_process(run: Callable[[list[str]], int]) -> int:
    """Run the command line, end the children that are left, and return the exit code."""
    _tune()
    _prepare_streams()
    with on_stop(_end_children_and_die):
        code = run(sys.argv[1:])
        children.end_all()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, GputopError):
            stream.flush()
    return code
