"""Decides what SIGTERM and SIGHUP do, so that neither leaves a child process behind."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from types import FrameType

from kubectl_gputop import children

Handler = Callable[[int, FrameType | None], object]


def stop_signals() -> list[signal.Signals]:
    """Return the signals that ask us to stop. One that is ignored, as SIGHUP is under nohup, stays ignored."""
    numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def on_stop(handler: Handler) -> Iterator[None]:
    """Let `handler` handle the stop signals inside the block."""
    previous_handlers = {number: signal.signal(number, handler) for number in stop_signals()}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def end_children_and_die(number: int, frame: FrameType | None) -> None:
    children.end_all()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def interrupt(number: int, frame: FrameType | None) -> None:
    """Act as Ctrl-C does, once. A closing terminal sends two SIGHUPs, and the second must not stop the clean-up."""
    for stop_signal in stop_signals():
        signal.signal(stop_signal, signal.SIG_IGN)
    raise KeyboardInterrupt
