"""Settings of the interpreter that suit a few threads that decode large replies."""

import contextlib
import gc
import sys

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def tune() -> None:
    # A snapshot is a million small objects without cycles; collecting among them takes a fifth of the time.
    gc.set_threshold(200_000, 50, 100)
    if sys.platform == "linux":
        # glibc keeps what each thread has freed, which doubles a live view's memory and lets it creep up.
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_ARENA_MAX, 1)
            mallopt(_M_MMAP_THRESHOLD, 256 * 1024)
