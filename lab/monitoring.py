"""A real Prometheus or VictoriaMetrics that scrapes simulated exporter pages."""

import contextlib
import itertools
import json
import math
import shutil
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from kubectl_gputop.demo import objects
from lab import remote_write
from lab.control_plane import ControlPlane
from lab.processes import Server, free_port, serve, wait_for
from lab.series import Line, page, past
from lab.tools import program, system_program

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
EXPORTER_LABELS = {
    "pod": "nvidia-dcgm-exporter-x7k2p",
    "namespace": "gpu-operator",
    "container": "nvidia-dcgm-exporter",
}
"""What a ServiceMonitor puts on the target. Prometheus then renames the page's own to `exported_*`."""
# Prometheus and VictoriaMetrics limit the size of a remote-write request.
_SERIES_PER_WRITE = 500


def as_renamed(series: remote_write.RegularSeries) -> remote_write.RegularSeries:
    """Return a series as Prometheus stores it from a target that has a ServiceMonitor's labels."""
    labels = {f"exported_{name}" if name in EXPORTER_LABELS else name: value for name, value in series.labels.items()}
    return replace(series, labels=labels | EXPORTER_LABELS)


class PageServer(ThreadingHTTPServer):
    request_queue_size = 128


def serve_pages(content: Callable[[str], str | bytes], stack: contextlib.ExitStack) -> int:
    """Serves `content(path)`, and returns the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = content(self.path)
            body = body.encode() if isinstance(body, str) else body
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args: object) -> None:
            pass

    return serve(PageServer(("127.0.0.1", 0), Handler), stack).server_port


class Store:
    def __init__(
        self,
        folder: Path,
        stack: contextlib.ExitStack,
        scrapes: list[dict],
        victoria: bool = False,
        flags: Sequence[str] = (),
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        config, self.port = folder / "scrape.json", free_port()
        config.write_text(json.dumps({"scrape_configs": scrapes}))
        self.url, self.victoria = f"http://127.0.0.1:{self.port}", victoria
        self.data = folder / "data"
        if victoria:
            command = [
                system_program("victoria-metrics"),
                f"-httpListenAddr=127.0.0.1:{self.port}",
                f"-storageDataPath={self.data}",
                f"-promscrape.config={config}",
                "-promscrape.maxScrapeSize=1GB",
                # Or it would take the end of the backfill for the end of the series.
                "-promscrape.noStaleMarkers",
            ]
        else:
            command = [
                program("prometheus"),
                f"--web.listen-address=127.0.0.1:{self.port}",
                f"--storage.tsdb.path={self.data}",
                f"--config.file={config}",
                "--web.enable-admin-api",
                "--web.enable-remote-write-receiver",
                # Prometheus accepts samples as old as half a block.
                "--storage.tsdb.min-block-duration=400h",
                "--storage.tsdb.max-block-duration=400h",
            ]
        self.server = Server([*command, *flags], folder / "log", lambda: self.query("vector(1)"))
        stack.callback(self.server.stop)

    def call(self, path: str, **params: object) -> bytes:
        with _DIRECT.open(self.url + path, urllib.parse.urlencode(params).encode(), timeout=60) as reply:
            return reply.read()

    def query(self, text: str, at: float | None = None) -> list[dict]:
        return json.loads(self.call("/api/v1/query", query=text, time=at or time.time(), nocache=1))["data"]["result"]

    def load(self, series: Iterable[remote_write.TimeSeries | remote_write.RegularSeries], **extra_labels: str) -> None:
        """Store these samples by remote write."""
        remaining = iter(series)
        while batch := list(itertools.islice(remaining, _SERIES_PER_WRITE)):
            body = remote_write.encode(batch, **extra_labels)
            request = urllib.request.Request(f"{self.url}/api/v1/write", body, remote_write.HEADERS)
            _DIRECT.open(request, timeout=60).close()
        if self.victoria:
            self.call("/internal/force_flush")


class Monitoring(Store):
    """Two targets: `renamed` has the labels that a ServiceMonitor adds, and `plain` has none."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack, victoria: bool = False) -> None:
        self._scene = 0
        self._lines: dict[str, Sequence[Line]] = {}
        self._past: dict[str, str] = {}
        self._published_at = time.time()
        self._has_written = self._is_long = False
        self.advancing = False
        """Whether values move on with the clock, or stay those of the moment of publishing."""
        target = f"127.0.0.1:{serve_pages(self._page, stack)}"
        scrapes = [
            {
                "job_name": name,
                "scrape_interval": "1s",
                "metrics_path": f"/{name}",
                "static_configs": [{"targets": [target], "labels": labels}],
                **({"scrape_offset": "850ms"} if victoria else {}),  # So that `publish` has little left to wait.
            }
            for name, labels in (("renamed", EXPORTER_LABELS), ("plain", {}))
        ]
        super().__init__(folder, stack, scrapes, victoria)

    def _page(self, path: str) -> str:
        target, scene = path.strip("/"), str(self._scene)
        if target not in self._lines:
            return ""
        ago = self._published_at - time.time() if self.advancing else 0
        earlier = self._past.get(target, "")
        return earlier + page([*self._lines[target], Line("lab_scene", {}, int(not earlier))], ago, scene=scene)

    def publish(
        self, renamed: Sequence[Line] = (), plain: Sequence[Line] = (), history: float = 0, step: float = 30
    ) -> None:
        """Replaces all series, and returns when they can be queried."""
        self.clear()
        self._published_at = now = time.time()
        lines = {name: series for name, series in (("renamed", renamed), ("plain", plain)) if series}
        # Each scene's series are new ones, so that they may begin in the past.
        self._past = {name: past(series, now, history, step, scene=str(self._scene)) for name, series in lines.items()}
        self._lines, self._is_long = lines, history > 12 * 3600

        def arrived(at_least: int, at: float | None = None) -> bool:
            if self.victoria:
                self.call("/internal/force_flush")
            # VictoriaMetrics remembers for ten seconds that a selector matched nothing.
            query = f'lab_scene{{scene="{self._scene}",try!="{time.time()}"}}>={at_least}'
            return len(self.query(query, at)) == len(lines)

        wait_for(lambda: arrived(0), "the scrape")
        self._past = {}
        # Another scrape of the long page may be under way, and if it times out, all series are marked stale.
        wait_for(lambda: arrived(1), "a scrape without the past")
        if self.victoria:
            self.call("/internal/force_flush")
            # It answers a query without a time for the last whole second, which must not lie before the first scrape.
            wait_for(lambda: arrived(0, math.floor(time.time())), "the next second")
        else:  # A scrape of the last scene may have been under way.
            self._delete(f'{{scene!="",scene!="{self._scene}"}}')

    def write(self, series: Iterable[remote_write.TimeSeries | remote_write.RegularSeries]) -> None:
        """Add exactly these samples to the present scene. No scrape repeats them, and `publish` replaces them."""
        self._has_written = True
        self.load(series, scene=str(self._scene))

    def clear(self) -> None:
        had_series = bool(self._lines) or self._has_written
        self._lines, self._has_written = {}, False
        self._scene += 1
        # VictoriaMetrics' caches outlive a deletion, and Prometheus keeps some samples of a long series.
        if had_series and (self.victoria or self._is_long):
            self.server.stop()
            shutil.rmtree(self.data)
            self.server.start()
        elif had_series:
            self._delete('{scene!=""}')

    def _delete(self, selector: str) -> None:
        self.call("/api/v1/admin/tsdb/delete_series", **{"match[]": selector})


def expose(
    plane: ControlPlane,
    path: str,
    backend_port: int,
    labels: dict[str, str] | None = None,
    port: int = 9090,
    keep: bool = False,
) -> list[dict]:
    """A Service, with its pod and endpoint, that leads to a loopback port."""
    address = f"192.0.2.{len(plane.routes) % 90 + 1}"
    plane.routes[f"{address}:{backend_port}"] = backend_port
    namespace, name = path.split("/")
    backing = objects.pod(f"{path}-0", 0, "system", time.time())
    backing["status"] |= {"podIP": address, "podIPs": [{"ip": address}]}
    target = {"ip": address, "targetRef": {"kind": "Pod", "namespace": namespace, "name": f"{name}-0"}}
    subsets = [{"addresses": [target], "ports": [{"name": "http-web", "port": backend_port}]}]
    spec = {"clusterIP": "None", "ports": [{"name": "http-web", "port": port, "targetPort": backend_port}]}
    return plane.api.create(
        backing,
        objects.make("v1", "Service", path, 0, labels=labels, spec=spec),
        objects.make("v1", "Endpoints", path, 0, subsets=subsets),
        keep=keep,
    )
