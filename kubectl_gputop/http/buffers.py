"""Bounds the memory of all the replies that are being received at one time."""

import contextlib
import io
import threading
from collections.abc import Iterator


class BufferDroppedError(Exception):
    """The buffer was discarded to keep its pool within the limit."""


class BufferPool:
    """Thread-safe buffers that share one size limit.

    When they pass it, the largest is dropped, so that an endless reply cannot fail the small ones beside it.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._lock = threading.Lock()
        self._sizes: dict[io.BytesIO, int] = {}

    @contextlib.contextmanager
    def buffer(self) -> Iterator[io.BytesIO]:
        buffer = io.BytesIO()
        try:
            yield buffer
        finally:
            with self._lock:
                self._drop(buffer)

    def append(self, buffer: io.BytesIO, data: bytes) -> None:
        with self._lock:
            if not buffer.closed:
                buffer.write(data)
                self._sizes[buffer] = buffer.tell()
            while sum(self._sizes.values()) > self.max_bytes:
                self._drop(max(self._sizes, key=self._sizes.__getitem__))
            if buffer.closed:
                raise BufferDroppedError

    def content(self, buffer: io.BytesIO) -> bytes:
        with self._lock:
            if buffer.closed:
                raise BufferDroppedError
            return buffer.getvalue()

    def _drop(self, buffer: io.BytesIO) -> None:
        self._sizes.pop(buffer, None)
        buffer.close()
