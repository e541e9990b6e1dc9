"""Finds the cluster's Prometheus through the service proxy, and remembers it."""

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec
import platformdirs
from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.http.transport import DECODE_ERRORS
from kubectl_gputop.kube.api_discovery import SERVICES, segment
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.metrics.exporters import EXPORTERS, ExporterSchema
from kubectl_gputop.metrics.prometheus.candidates import GUESSES, USUAL_NAMESPACES, Candidate, Service, best_port, rank
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.reading import find_exporters
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import GputopError, HttpError, has_status
from kubectl_gputop.threads import gather, spawn

_MAX_CANDIDATES = 8
_PROBE_SECONDS = 10


class Choice(Struct, frozen=True):
    """The Prometheus that was chosen, as the cache file stores it."""

    candidate: Candidate
    metrics: tuple[str, ...]
    """One metric name of each exporter that it holds."""

    @classmethod
    def of(cls, candidate: Candidate, schemas: set[ExporterSchema]) -> "Choice":
        return cls(candidate, tuple(sorted(schema.metrics[Metric.DUTY] for schema in schemas)))

    @property
    def schemas(self) -> set[ExporterSchema]:
        return {schema for schema in EXPORTERS if schema.metrics[Metric.DUTY] in self.metrics}


class Probe(Struct, frozen=True):
    """What a candidate answered when it was asked for GPU series."""

    candidate: Candidate
    schemas: set[ExporterSchema] = set()
    error: GputopError | None = None


class Search(Struct, frozen=True):
    """The probes of one search, best candidate first."""

    probes: list[Probe]
    listing_error: GputopError | None = None

    @property
    def choice(self) -> Choice | None:
        return next((Choice.of(probe.candidate, probe.schemas) for probe in self.probes if probe.schemas), None)


class PrometheusDiscovery:
    """Ranks the cluster's Services, probes them through the service proxy, and keeps the choice in a cache file."""

    def __init__(self, kube: KubeClient, headers: dict[str, str], matchers: tuple[str, ...]) -> None:
        self._kube = kube
        self._headers = headers
        self._matchers = matchers
        server = hashlib.sha256(kube.transport.address.encode()).hexdigest()[:16]
        self._cache_file = Path(platformdirs.user_cache_dir("kubectl-gputop")) / f"prometheus-{server}.json"

    def client(self, candidate: Candidate, timeout: float | None = None) -> PrometheusClient:
        return PrometheusClient(self._kube.transport, candidate.path, f"Prometheus {candidate}", self._headers, timeout)

    def remembered(self) -> Choice | None:
        try:
            return msgspec.json.decode(self._cache_file.read_bytes(), type=Choice)
        except (OSError, *DECODE_ERRORS):
            return None

    def remember(self, choice: Choice | None) -> None:
        with contextlib.suppress(OSError):  # A read-only home only costs a search each time.
            if choice is None:
                self._cache_file.unlink(missing_ok=True)
                return
            self._cache_file.parent.mkdir(parents=True, exist_ok=True)
            draft = self._cache_file.with_suffix(f".{os.getpid()}")
            draft.write_bytes(msgspec.json.encode(choice))
            draft.replace(self._cache_file)

    def with_port(self, candidate: Candidate) -> Candidate:
        """Fill in a missing port, since the proxy needs one unless the Service's is unnamed."""
        if candidate.port:
            return candidate
        try:
            content = self._kube.transport.request(f"{SERVICES.path(candidate.namespace)}/{segment(candidate.name)}")
            port = best_port(msgspec.json.decode(content, type=Service))
        except (HttpError, *DECODE_ERRORS):
            port = None
        return replace(candidate, port=str(port.port if port else 9090))

    def search(self, exhaustive: bool = False) -> Search:
        candidates, listing_error = self._candidates()
        probes = []
        for running in [spawn(self.probe, candidate) for candidate in candidates[:_MAX_CANDIDATES]]:
            probes.append(running.result())
            if probes[-1].schemas and not exhaustive:
                break
        return Search(probes, listing_error)

    def _candidates(self) -> tuple[list[Candidate], GputopError | None]:
        def list_services(namespace: str | None) -> list[Service]:
            return self._kube.list(SERVICES, namespace, Service, lambda service: service).items

        def if_allowed(namespace: str) -> list[Service]:
            with contextlib.suppress(HttpError):
                return list_services(namespace)
            return []

        try:
            return rank(list_services(None)), None
        except GputopError as error:
            if not has_status(error, 403):
                return [], error
            found = gather(if_allowed, {*USUAL_NAMESPACES, self._kube.namespace})
            return rank(service for services in found for service in services) or list(GUESSES), error

    def probe(self, candidate: Candidate) -> Probe:
        client = self.client(candidate, min(_PROBE_SECONDS, self._kube.transport.timeout))
        try:
            return Probe(candidate, find_exporters(client, EXPORTERS, self._matchers))
        except GputopError as error:
            return Probe(candidate, error=error)
