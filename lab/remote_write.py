"""Encodes samples as a request of Prometheus's remote-write protocol, version 1.

A scraped page repeats a series' labels for each sample, and must arrive within the scrape interval. Remote write sends
the labels once, so it can carry millions of samples with their own timestamps.
"""

import functools
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}
STALE: float = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]
"""The NaN with which Prometheus marks the end of a series."""


@dataclass(frozen=True, kw_only=True)
class TimeSeries:
    """One series, with its samples as (Unix time in seconds, value), oldest first."""

    metric: str
    labels: dict[str, str]
    samples: Sequence[tuple[float, float]]


@dataclass(frozen=True, kw_only=True)
class RegularSeries:
    """One series with a value for each of a range of Unix times. It is encoded many times faster than a TimeSeries."""

    metric: str
    labels: dict[str, str]
    times: range
    values: Sequence[float]


def encode(series_list: Iterable[TimeSeries | RegularSeries], **extra_labels: str) -> bytes:
    """Return the body of a request: a protobuf WriteRequest in a Snappy block."""
    stamps: dict[float, bytes] = {}
    message = bytearray()
    for series in series_list:
        labels = sorted({"__name__": series.metric, **series.labels, **extra_labels}.items())
        fields = [_field(1, _field(1, name.encode()) + _field(2, value.encode())) for name, value in labels]
        if isinstance(series, RegularSeries):
            message += _field(1, b"".join([*fields, _regular_samples(series)]))
            continue
        for time, value in series.samples:
            if time not in stamps:
                stamps[time] = b"\x10" + _varint(round(time * 1000))
            # A Sample has its value as a double (tag 0x09), then its time in milliseconds (tag 0x10).
            fields.append(struct.pack("<BBBd", 0x12, 9 + len(stamps[time]), 0x09, value) + stamps[time])
        message += _field(1, b"".join(fields))
    # Compression would gain nothing on loopback, so the block is a single literal with a four-byte length.
    return _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message


@functools.lru_cache(maxsize=64)
def _blank_samples(times: range) -> bytes:
    return b"".join(map(_blank_sample, times))


@functools.cache
def _blank_sample(time: int) -> bytes:
    return _field(2, b"\x09" + bytes(8) + b"\x10" + _varint(time * 1000))


def _regular_samples(series: RegularSeries) -> bytearray:
    """All samples have the same size, so each of a double's eight bytes is filled in for all of them at once."""
    samples = bytearray(_blank_samples(series.times))
    size, doubles = len(samples) // len(series.times), struct.pack(f"<{len(series.times)}d", *series.values)
    for position in range(8):
        samples[3 + position :: size] = doubles[position::8]
    return samples


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
