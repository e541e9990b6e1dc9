"""Chooses the metrics source that the flags ask for."""

import os

from kubectl_gputop.cli.options import ClusterOptions
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.collect.sources import AutoSource, ScrapeSource
from kubectl_gputop.http.transport import HttpTransport
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.connection import PrometheusConnection, PrometheusFlags
from kubectl_gputop.metrics.source import MetricsSource, NoSource
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.ledger import Ledger, LedgerQuery, Progress

_MAX_FALLBACK_NODES = 50


class Sources:
    """Makes the metrics sources of one command. Their connections to Prometheus outlast the views that use them."""

    def __init__(self, options: ClusterOptions) -> None:
        self._options = options
        self._connections: dict[tuple[bool, bool], PrometheusConnection] = {}

    def make(self, factory: InformerFactory, namespace: str | None, alternative: str) -> MetricsSource:
        """Make a source for a reader of this namespace. `alternative` is a command to suggest if Prometheus fails."""
        options, transport = self._options, factory.client.transport

        def with_history(source: MetricsSource) -> MetricsSource:
            if not factory.watch:
                return source
            from kubectl_gputop.collect.recorder import Recorder

            return Recorder(source, transport.now)

        if options.source == "none":
            return NoSource()
        if options.demo:
            from kubectl_gputop.demo.metrics import DemoSource

            return DemoSource()
        if options.source == "exec":
            from kubectl_gputop.metrics.pod_exec import ExecSource

            assert isinstance(transport, HttpTransport)
            return with_history(ExecSource(transport))
        if options.source == "exporter":
            return with_history(ScrapeSource(factory))
        fallback = with_history(ScrapeSource(factory, _MAX_FALLBACK_NODES)) if options.source == "auto" else None
        return AutoSource(self._prometheus(factory, namespace), fallback, alternative)

    def _prometheus(self, factory: InformerFactory, namespace: str | None) -> PrometheusConnection:
        """Return the connection for this kind of reader.

        A connection reads history by the labels that its latest read showed. So a view of the cluster, a view of a
        namespace and a single read beside them, whose reads can overlap, do not share one.
        """
        reader = factory.watch, namespace is None
        if reader not in self._connections:
            flags = _prometheus_flags(self._options)
            self._connections[reader] = PrometheusConnection(factory.client, flags, _read_ledger)
        return self._connections[reader]


def _read_ledger(client: PrometheusClient, matchers: tuple[str, ...], query: LedgerQuery, progress: Progress) -> Ledger:
    from kubectl_gputop.accounting.prometheus.reader import read_ledger

    return read_ledger(client, matchers, query, progress)


def _prometheus_flags(options: ClusterOptions) -> PrometheusFlags:
    url, service = options.prometheus_url, options.prometheus_service
    if url and service:  # A typed flag wins over the other one's variable.
        url_was_typed = "prometheus_url" in options.on_command_line
        if url_was_typed == ("prometheus_service" in options.on_command_line):
            raise UsageError("give --prometheus-url or --prometheus-service, not both")
        url, service = (url, None) if url_was_typed else (None, service)
    return PrometheusFlags(
        url=url or (None if service else os.environ.get("PROMETHEUS_ADDRESS")),
        service=service,
        token=os.environ.get("PROMETHEUS_TOKEN"),
        token_file=options.prometheus_token_file,
        token_command=options.prometheus_token_command,
        sigv4_region=options.prometheus_sigv4,
        headers=options.prometheus_header,
        ca=options.prometheus_ca,
        selector=options.prometheus_selector,
    )
