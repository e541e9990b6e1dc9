"""Writes a bundle as a stream: `format.json`, `doctor.json`, `objects/`, `series/` and `contents.json`."""

import contextlib
import gzip
import json
import tarfile
import tempfile
import time
from collections.abc import Iterator
from typing import IO, Any

from msgspec import Struct, to_builtins

from kubectl_gputop import __version__
from kubectl_gputop.bundle.fields import cut_down
from kubectl_gputop.bundle.series import SeriesWriter
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer import Informer
from kubectl_gputop.collect.sources import AutoSource
from kubectl_gputop.discovery.api_types import Json
from kubectl_gputop.http.credentials import without_login_output
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.ownership import owner_keys
from kubectl_gputop.model.units import HOUR, MINUTE

FORMAT = 1
MAX_GPU_NODES = 300
MAX_PODS = 20_000
TARGET_BYTES = 24_000_000
_SECONDS = 2 * HOUR
_PART_SECONDS = 10 * MINUTE


class Contents(Struct, rename="camel"):
    """What a bundle holds, and what could not be read."""

    objects: dict[str, int] = {}
    series: int = 0
    seconds: int = 0
    is_shortened: bool = False
    problems: list[str] = []


def refuse_if_too_large(state: ClusterState, namespace: str | None) -> None:
    gpu_nodes = {pod.node for pod in state.pods if pod.gpu_request and pod.is_allocated}
    gpu_nodes |= {node.name for node in state.nodes if node.has_gpus and not namespace}
    if len(gpu_nodes) > MAX_GPU_NODES or len(state.pods) > MAX_PODS:
        raise UsageError(
            f"a bundle holds at most {MAX_GPU_NODES} GPU nodes and {MAX_PODS:,} pods, and here are {len(gpu_nodes):,} "
            f"and {len(state.pods):,}. Narrow it with -n NAMESPACE."
        )


def _shareable(value: object) -> object:
    if isinstance(value, dict):
        return {key: _shareable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_shareable(item) for item in value]
    return without_login_output(value) if isinstance(value, str) else value


class BundleWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.contents = file, Contents()
        self._compressed = gzip.GzipFile("", "wb", 6, file)
        self._archive = tarfile.TarFile(fileobj=self._compressed, mode="w")

    def write(self, report: Json, collector: Collector | None) -> Contents:
        """Write everything. The collector has taken a snapshot, unless the cluster could not be read."""
        now = collector.now() if collector else time.time()
        namespace = collector.request.selection.namespace if collector else None
        self._add_json(
            "format.json", {"format": FORMAT, "version": __version__, "capturedAt": now, "namespace": namespace}
        )
        self._add_json("doctor.json", report)
        if collector:
            for number, informer in enumerate(collector.inventory.informers()):
                with self._member(f"objects/{number:02}-{informer.resource}.jsonl") as file:
                    self._write_objects(file, collector, informer)
            self._add_series(collector, namespace, now)
        else:
            self.contents.problems.append("the cluster could not be read")
        self._add_json("contents.json", self.contents)
        self._archive.close()
        self._compressed.close()
        return self.contents

    @contextlib.contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        """Yield a temporary file, since tar needs a member's size first. A failed read costs only this member."""
        with tempfile.TemporaryFile() as file:
            try:
                yield file
            except GputopError as error:
                self.contents.problems.append(f"{name}: {error}")
                return
            info = tarfile.TarInfo(name)
            info.size, info.mtime = file.tell(), int(time.time())
            file.seek(0)
            self._archive.addfile(info, file)
            self._compressed.flush()  # So that the size so far is known.

    def _add_json(self, name: str, value: object) -> None:
        with self._member(name) as file:
            file.write(json.dumps(_shareable(to_builtins(value)), indent=2).encode())

    def _write_objects(self, file: IO[bytes], collector: Collector, informer: Informer[Any]) -> None:
        resource, keys = informer.resource, owner_keys(collector.request.owner_key)
        api_version = f"{resource.name.group}/{resource.version}".lstrip("/")

        def write(manifest: Json) -> None:
            typed = cut_down(manifest, keys) | {"apiVersion": api_version, "kind": resource.name.kind}
            file.write(json.dumps(typed, separators=(",", ":")).encode() + b"\n")

        listing = collector.factory.client.list(resource, informer.namespace, dict, write, False, **informer.filters)
        if listing.items:
            self.contents.objects[str(resource)] = self.contents.objects.get(str(resource), 0) + len(listing.items)

    def _add_series(self, collector: Collector, namespace: str | None, now: float) -> None:
        contents = self.contents
        if not (source := collector.source.prometheus.source if isinstance(collector.source, AutoSource) else None):
            contents.problems.append("no Prometheus was read, so it has no series")
            return
        pods = [pod.key for pod in collector.inventory.state().pods if pod.gpu_request and pod.is_allocated]
        writer, part_bytes, known_problems = SeriesWriter(source, namespace, pods), 0, len(contents.problems)
        for age in range(0, _SECONDS, _PART_SECONDS):
            if (size := self._file.tell()) + 1.2 * part_bytes > TARGET_BYTES and age:
                contents.is_shortened = True
                break
            with self._member(f"series/{age // MINUTE:03}.om") as file:
                writer.write(file, now - age - _PART_SECONDS, now - age)
            if len(contents.problems) > known_problems:  # Each further part might wait for the timeout again.
                break
            part_bytes, contents.seconds = self._file.tell() - size, age + _PART_SECONDS
        contents.series = writer.series_count
