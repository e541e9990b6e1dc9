"""A Prometheus as the user gave it, or as it was found."""

import re
import shlex
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property

from msgspec import Struct

from kubectl_gputop.http.credentials import (
    Credential,
    Credentials,
    bearer,
    read_file,
    run_login_command,
    token_from_file,
)
from kubectl_gputop.http.endpoint import Endpoint, basic_authorization, is_http_url
from kubectl_gputop.http.sigv4 import SigV4Signer
from kubectl_gputop.http.transport import HttpTransport
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.metrics.prometheus.candidates import Candidate, parse_service
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.promql import MAX_FRESH_SECONDS, parse_matchers, selector
from kubectl_gputop.metrics.prometheus.search import Choice, PrometheusDiscovery, Search
from kubectl_gputop.metrics.prometheus.source import REFRESH_SECONDS, PrometheusSource
from kubectl_gputop.metrics.source import SourceError, SourceProblem
from kubectl_gputop.model.containers import ContainerQuery, ContainerSeries
from kubectl_gputop.model.errors import GputopError, TimedOutError, UsageError, has_status, is_forbidden
from kubectl_gputop.model.history import HistoryQuery, TimeSeries
from kubectl_gputop.model.ledger import Ledger, LedgerQuery, Progress
from kubectl_gputop.model.samples import Metrics, MetricsRequest, Targets
from kubectl_gputop.model.warnings import WarningCode

_HOW_TO_NAME_IT = "Name it with --prometheus-url or --prometheus-service"
_TOKEN_ADVICE = "Pass --prometheus-token-file, -token-command, -header or -sigv4."
_SIGV4_ADVICE = "Check the region, and that your AWS identity is allowed aps:QueryMetrics."

ReadLedger = Callable[[PrometheusClient, tuple[str, ...], LedgerQuery, Progress], Ledger]
"""Reads the past from a Prometheus, narrowed by some matchers. `accounting` has the queries."""


class PrometheusFlags(Struct, frozen=True, kw_only=True):
    """The `--prometheus-*` flags."""

    url: str | None = None
    service: str | None = None
    token: str | None = None
    token_file: str | None = None
    token_command: str | None = None
    sigv4_region: str | None = None
    headers: tuple[str, ...] = ()
    ca: str | None = None
    selector: str | None = None


class NoPrometheusError(SourceError):
    """The search of the cluster's Services found no Prometheus that works."""


class PrometheusConnection:
    """A metrics source that reads the Prometheus that the flags name, or else finds one first."""

    def __init__(self, kube: KubeClient, flags: PrometheusFlags, read_ledger: ReadLedger) -> None:
        self._kube, self._flags, self._read_ledger = kube, flags, read_ledger
        self._matchers = parse_matchers(flags.selector or "")
        self._headers = dict(map(_parse_header, flags.headers))
        self.service = parse_service(flags.service) if flags.service else None
        self._source: PrometheusSource | None = None
        self._choice: Choice | None = None
        if flags.url:
            self._source = PrometheusSource(self._direct_client(flags.url), kube.transport.now, self._matchers)
        elif flags.sigv4_region:
            raise UsageError("--prometheus-sigv4 needs --prometheus-url, the address of the workspace")
        elif flags.token_file or flags.token_command or flags.ca or "authorization" in map(str.lower, self._headers):
            raise UsageError("a token or CA for Prometheus needs --prometheus-url: the service proxy drops credentials")

    @property
    def refresh_seconds(self) -> float:
        return self._source.refresh_seconds if self._source else REFRESH_SECONDS

    @property
    def source(self) -> PrometheusSource | None:
        """The Prometheus that was last read."""
        return self._source

    @property
    def configured(self) -> bool:
        return bool(self._flags.url or self.service)

    @cached_property
    def discovery(self) -> PrometheusDiscovery:
        return PrometheusDiscovery(self._kube, self._headers, self._matchers)

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return self._source.history(query) if self._source else []

    def container_history(self, query: ContainerQuery) -> list[ContainerSeries]:
        return self._source.container_history(query) if self._source else []

    def ledger(self, query: LedgerQuery, progress: Progress) -> Ledger:
        if self.configured:
            with self._explaining(None):
                return self._read_ledger(self._configured_source().client, self._matchers, query, progress)
        choice = self._choice or self.discovery.remembered()
        if choice and self.discovery.probe(choice.candidate).schemas:
            return self._ledger_of(choice.candidate, query, progress)
        search = self.discovery.search()
        self.discovery.remember(search.choice)
        if search.choice:
            return self._ledger_of(search.choice.candidate, query, progress)
        # A store without GPU series today may still have those of the period.
        for probe in search.probes:
            if probe.error is None and (ledger := self._ledger_of(probe.candidate, query, progress)).covered_from:
                return ledger
        raise _nothing_found(search)

    def _ledger_of(self, candidate: Candidate, query: LedgerQuery, progress: Progress) -> Ledger:
        with self._explaining(candidate):
            return self._read_ledger(self.discovery.client(candidate), self._matchers, query, progress)

    def has_series(self, metric: str) -> bool:
        """Tell whether the Prometheus that was last read has recent samples of a metric."""
        query = f"count(count_over_time({selector(metric, *self._matchers)}[{MAX_FRESH_SECONDS:.0f}s]))"
        return bool(self._source and self._source.client.instant(query))

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        if self.configured:
            source = self._configured_source()
            with self._explaining(None):
                return source.read(request, targets)
        choice = self._choice or self.discovery.remembered()
        if choice:
            try:
                metrics = self._read_chosen(choice, request, targets)
                if not any(warning.code is WarningCode.NO_GPU_SERIES for warning in metrics.warnings):
                    return metrics
            except TimedOutError as error:  # A search now would make the user wait twice.
                self.discovery.remember(None)
                self._choice = None
                raise GputopError(explain(choice.candidate, error)) from error
            except GputopError:
                pass
        search = self.discovery.search()
        self.discovery.remember(search.choice)
        if search.choice is None:
            raise _nothing_found(search)
        with self._explaining(search.choice.candidate):
            return self._read_chosen(search.choice, request, targets)

    def _read_chosen(self, choice: Choice, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        if self._source is None or choice != self._choice:
            client = self.discovery.client(choice.candidate)
            self._source = PrometheusSource(client, self._kube.transport.now, self._matchers, choice.schemas)
        metrics = self._source.read(request, targets)
        self._choice = Choice.of(choice.candidate, self._source.schemas)
        if self._choice != choice:
            self.discovery.remember(self._choice)
        return metrics

    def _configured_source(self) -> PrometheusSource:
        if self._source is None:
            assert self.service
            self.service = self.discovery.with_port(self.service)
            self._source = PrometheusSource(
                self.discovery.client(self.service), self._kube.transport.now, self._matchers
            )
        return self._source

    @contextmanager
    def _explaining(self, found: Candidate | None) -> Iterator[None]:
        """Say in an error which Prometheus failed: one that was found, or else the one that the flags name."""
        try:
            yield
        except GputopError as error:
            if service := found or (not self._flags.url and self.service):
                raise GputopError(explain(service, error)) from error
            advice = _SIGV4_ADVICE if self._flags.sigv4_region else _TOKEN_ADVICE
            ending = f". {advice}" if has_status(error, 401, 403) else "."
            raise GputopError(f"Prometheus failed: {str(error).rstrip('.')}{ending}") from error

    def _direct_client(self, url: str) -> PrometheusClient:
        flags, timeout = self._flags, self._kube.transport.timeout
        url = url if "://" in url else f"http://{url}"
        if not is_http_url(url):
            raise UsageError("--prometheus-url takes an address like https://prometheus.example.org")
        try:
            command = shlex.split(flags.token_command or "")
            endpoint = Endpoint(url, read_file(flags.ca, "--prometheus-ca") if flags.ca else None)
        except ValueError as error:
            raise UsageError(f"--prometheus-token-command: {error}") from error
        except GputopError as error:
            raise UsageError(str(error)) from error

        def credential() -> Credential:
            if flags.token_file:
                return token_from_file(flags.token_file)
            if command:
                token = run_login_command(command, timeout).decode(errors="replace")
                return Credential(bearer(token, "the output of --prometheus-token-command"))
            if flags.token:
                return Credential(bearer(flags.token.removeprefix("Bearer "), "PROMETHEUS_TOKEN"))
            return Credential(basic_authorization(url))

        # A transport of its own, so that the cluster's credentials cannot reach it.
        transport = HttpTransport(endpoint, Credentials(credential), timeout, signer=self._signer())
        return PrometheusClient(transport, "", f"Prometheus at {transport.address}", self._headers)

    def _signer(self) -> SigV4Signer | None:
        flags = self._flags
        if not flags.sigv4_region:
            return None
        if not re.fullmatch(r"[a-z]+(-[a-z0-9]+)+", flags.sigv4_region):
            raise UsageError(f"--prometheus-sigv4 takes an AWS region like us-east-1, not {flags.sigv4_region!r}")
        if flags.token_file or flags.token_command or "authorization" in map(str.lower, self._headers):
            raise UsageError("give --prometheus-sigv4 or a token for Prometheus, not both")
        return SigV4Signer(flags.sigv4_region)


def _parse_header(text: str) -> tuple[str, str]:
    separator = ":" if ":" in text.partition("=")[0] else "="
    name, found, value = (part.strip() for part in text.partition(separator))
    if not (found and name.replace("-", "").replace("_", "").isalnum() and text.isascii() and text.isprintable()):
        raise UsageError("--prometheus-header takes 'Name: value'")
    return name, value


def is_proxy_denied(error: GputopError | None) -> bool:
    return is_forbidden(error, "services")


def explain(candidate: Candidate, error: GputopError, point_to_doctor: bool = True) -> str:
    if is_proxy_denied(error):
        return f"you may not get services/proxy in namespace {candidate.namespace}, which Prometheus {candidate} needs."
    if has_status(error, 401, 403):
        advice = " See `kubectl gputop doctor`." if point_to_doctor else ""
        return f"Prometheus {candidate} wants credentials or a tenant header.{advice}"
    return f"Prometheus {candidate} failed: {str(error).rstrip('.')}."


def _nothing_found(search: Search) -> NoPrometheusError:
    real = [probe for probe in search.probes if not probe.candidate.guessed or probe.error is None]
    if empty := next((probe for probe in real if probe.error is None), None):
        message = f"Prometheus {empty.candidate} answers, but has no GPU series. Does it scrape dcgm-exporter?"
        return NoPrometheusError(message, SourceProblem.NO_GPU_SERIES)
    if real and real[0].error:
        return NoPrometheusError(explain(real[0].candidate, real[0].error), SourceProblem.FAILED)
    if has_status(search.listing_error, 403):
        denied = " or get services/proxy" if any(is_proxy_denied(probe.error) for probe in search.probes) else ""
        message = f"no Prometheus found: you may not list services{denied} outside your namespace. {_HOW_TO_NAME_IT}."
        return NoPrometheusError(message, SourceProblem.NOT_FOUND)
    if search.listing_error:
        return NoPrometheusError(f"cannot look for Prometheus: {search.listing_error}", SourceProblem.FAILED)
    return NoPrometheusError(
        f"no Prometheus found among the cluster's Services. {_HOW_TO_NAME_IT}.", SourceProblem.NOT_FOUND
    )
