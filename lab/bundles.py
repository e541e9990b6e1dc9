"""Reads a bundle of `doctor --bundle`, and replays it. Nothing in it is ever written to disk under its own name."""

import gzip
import json
import tarfile
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from prometheus_client.parser import text_string_to_metric_families

from kubectl_gputop.bundle.writer import FORMAT
from lab.api import Api, Json
from lab.lists import load_objects
from lab.monitoring import Monitoring
from lab.remote_write import TimeSeries

MAX_BYTES = 100 * 10**6
MAX_UNPACKED_BYTES = 8 * 10**9
_MAX_LINE_BYTES = 4 * 10**6
_FRESH_SECONDS = 90


class BundleError(Exception):
    """The message says why the file is refused."""


@dataclass
class Bundle:
    captured_at: float = 0
    objects: dict[str, Json] = field(default_factory=dict)
    samples: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))
    """By the text of each series' name and labels."""


def read_bundle(path: Path) -> Bundle:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BundleError(f"{path} is larger than {MAX_BYTES // 10**6} MB")
        with gzip.open(path) as unpacked, tarfile.open(fileobj=unpacked, mode="r|") as archive:
            bundle = _read_members(archive)
            unpacked.read(_MAX_LINE_BYTES)  # The checksum comes last.
            return bundle
    except EOFError:
        raise BundleError(f"{path} is truncated") from None
    except (gzip.BadGzipFile, tarfile.TarError, zlib.error, ValueError, KeyError, TypeError) as error:
        raise BundleError(f"{path} is damaged, or is not a bundle: {error}") from None
    except OSError as error:
        raise BundleError(f"cannot read {path}: {error.strerror}") from None


def _read_members(archive: tarfile.TarFile) -> Bundle:
    bundle, names, size = Bundle(), [], 0
    for member in archive:
        if (size := size + member.size) > MAX_UNPACKED_BYTES:
            raise BundleError(f"it unpacks to more than {MAX_UNPACKED_BYTES // 10**9} GB")
        if member.isfile() and (file := archive.extractfile(member)):
            names.append(member.name)
            if names[0] != "format.json":
                raise ValueError("it does not begin with format.json")
            _read_member(bundle, member.name, file)
    if "contents.json" not in names:
        raise EOFError
    return bundle


def _read_member(bundle: Bundle, name: str, file: IO[bytes]) -> None:
    lines = iter(lambda: file.readline(_MAX_LINE_BYTES), b"")
    if name == "format.json":
        about = json.loads(file.read(_MAX_LINE_BYTES))
        if about["format"] > FORMAT:
            raise BundleError(
                f"it has format {about['format']}, and this version reads up to {FORMAT}. Upgrade gputop."
            )
        bundle.captured_at = float(about["capturedAt"])
    elif name.startswith("objects/"):
        bundle.objects |= {manifest["metadata"]["uid"]: manifest for manifest in map(json.loads, lines)}
    elif name.startswith("series/"):
        for series, value, moment in (line.decode().rsplit(" ", 2) for line in lines if not line.startswith(b"#")):
            bundle.samples[series].append((float(moment), float(value)))


def replay(api: Api, monitoring: Monitoring, bundle: Bundle) -> list[TimeSeries]:
    """Load the bundle as if it had been written just now. Return the last sample of each series that was alive."""
    shift = int(time.time() - bundle.captured_at)
    uids, alive = load_objects(api, bundle.objects.values(), shift), []

    def all_series() -> Iterator[TimeSeries]:
        for name, samples in bundle.samples.items():
            (sample,) = next(text_string_to_metric_families(f"{name} 0\n")).samples
            labels = {label: uids.get(value, value) for label, value in sample.labels.items()}
            shifted = [(moment + shift, value) for moment, value in sorted(dict(samples).items())]
            metric = name.partition("{")[0]
            if shifted[-1][0] > bundle.captured_at + shift - _FRESH_SECONDS:
                alive.append(TimeSeries(metric=metric, labels=labels, samples=shifted[-1:]))
            yield TimeSeries(metric=metric, labels=labels, samples=shifted)

    monitoring.write(all_series())
    return alive


def keep_fresh(monitoring: Monitoring, last_samples: list[TimeSeries]) -> None:
    """Repeat the last values for ever, or they would go stale in two minutes."""
    while True:
        time.sleep(15)
        now = time.time()
        monitoring.write(replace(series, samples=[(now, series.samples[0][1])]) for series in last_samples)
