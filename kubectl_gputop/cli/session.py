"""Turns a command's options into a connection, a metrics source and a collector."""

import os
import shlex
from collections.abc import Collection
from functools import cached_property

import msgspec
from msgspec.structs import asdict, replace

from kubectl_gputop.analysis.snapshot import SnapshotRequest
from kubectl_gputop.cli.context_settings import has_address, with_settings
from kubectl_gputop.cli.options import ClusterOptions
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.collect.sources import AutoSource, ScrapeSource
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.http.transport import HttpTransport
from kubectl_gputop.kube.client import KubeClient, connect
from kubectl_gputop.kube.kubeconfig import IN_CLUSTER, ConnectionFlags, Context, resolve_context
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.connection import PrometheusConnection, PrometheusFlags
from kubectl_gputop.metrics.source import MetricsSource, NoSource
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.ledger import Ledger, LedgerQuery, Progress
from kubectl_gputop.model.ownership import is_namespace_name

_MAX_FALLBACK_NODES = 50


class Session:
    """One command's access to the cluster. It connects when it is first used."""

    def __init__(self, options: ClusterOptions) -> None:
        self._options = options
        self.login_error: GputopError | None = None
        """With several clusters, why this one is left out."""
        self._connections: dict[tuple[bool, bool], PrometheusConnection] = {}
        self._watched: dict[str | None, tuple[InformerFactory, MetricsSource]] = {}

    @cached_property
    def client(self) -> KubeClient:
        if self._options.demo:
            from kubectl_gputop.demo.cluster import demo_cluster

            return demo_cluster()
        return connect(self._flags, self._options.request_timeout, self._context)

    @cached_property
    def _flags(self) -> ConnectionFlags:
        return msgspec.convert({**self._options.params, "context": self._options.context}, ConnectionFlags)

    @cached_property
    def _context(self) -> Context:
        return resolve_context(self._flags)

    @cached_property
    def options(self) -> ClusterOptions:
        """The command's options, with the settings of its context. Reading them needs no login."""
        try:
            context = None if self._options.demo else self._context
        except GputopError:  # The client reports it.
            context = None
        if context is None or context.settings is None:
            return self._options
        return with_settings(self._options, context.name, context.settings)

    @property
    def name(self) -> str:
        """The context's name, as far as it is known without a login."""
        try:
            return self._context.name
        except GputopError:
            return self._options.context or ""

    def kubectl_flags(self) -> list[str]:
        """Return the flags that lead kubectl to the same cluster, also if the current context has changed since."""
        current = None if self.name in ("", IN_CLUSTER) else self.name
        flags = asdict(replace(self._flags, context=self._flags.context or current))
        values = (
            (name, item) for name, value in flags.items() for item in (value if isinstance(value, tuple) else [value])
        )
        return [
            f"--{name.replace('as_user', 'as').replace('_', '-')}={value}"
            for name, value in values
            if value is not None
        ]

    @property
    def scope(self) -> tuple[str, str | None]:
        """The API server and the namespace that the command reads there, as far as they are known without a login."""
        try:
            context = self._context
        except GputopError:
            return self.name, None
        is_cluster_wide = self._options.all_namespaces or not self._options.namespaced
        return context.endpoint.url, None if is_cluster_wide else self._options.namespace or context.namespace

    @cached_property
    def resources(self) -> GpuResources:
        return GpuResources(self.options.gpu_resource)

    @property
    def namespace(self) -> str | None:
        """The command's namespace, or None for all. The demo has none of the user's, so it shows all by default."""
        options, name = self._options, self._options.namespace
        if options.all_namespaces or not options.namespaced or (options.demo and not name):
            return None
        if name and not is_namespace_name(name):
            raise UsageError(f"{name!r} is not a namespace name: those have lower-case letters, digits and dashes")
        return name or self.client.namespace

    def source(self, factory: InformerFactory, namespace: str | None = None) -> MetricsSource:
        """Make the source that the flags ask for, for a reader of this namespace."""
        options, transport = self.options, factory.client.transport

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
        alternative = _without_prometheus(options, namespace or self.namespace)
        return AutoSource(self._prometheus(factory, namespace), fallback, alternative)

    def _prometheus(self, factory: InformerFactory, namespace: str | None) -> PrometheusConnection:
        """Return the connection for this kind of reader, which outlasts the views that use it.

        A connection reads history by the labels that its latest read showed. So a view of the cluster, a view of a
        namespace and a single read beside them, whose reads can overlap, do not share one.
        """
        reader = factory.watch, namespace is None
        if reader not in self._connections:
            flags = _prometheus_flags(self.options, with_token=has_address(self._options))
            self._connections[reader] = PrometheusConnection(factory.client, flags, _read_ledger)
        return self._connections[reader]

    def collector(self, request: SnapshotRequest, watch: bool = False) -> Collector:
        """Make a collector. Those that watch the same namespace share their informers and their source."""
        namespace = request.selection.namespace
        if watch and namespace in self._watched:
            factory, source = self._watched[namespace]
        else:
            factory = InformerFactory(self.client, watch)
            source = self.source(factory, namespace)
        if watch:
            self._watched[namespace] = factory, source
        return Collector(factory, source, replace(request, owner_key=self.options.owner_key), self.resources)

    def end_watches(self, keep: Collection[str | None] = ()) -> None:
        """Stop watching all namespaces but these, where None is the whole cluster."""
        for namespace in self._watched.keys() - keep:
            factory, _ = self._watched.pop(namespace)
            factory.close()


def _without_prometheus(options: ClusterOptions, namespace: str | None) -> str:
    """Return the command with another source. It is built anew, since the typed one may hold a token."""
    words = list(options.words)
    if namespace:
        words += ["-n", namespace, "--source", "exec"]
    else:
        words += ["-A"] * options.namespaced + ["--source", "exporter"]
    for flag, value in (("--context", options.context), ("--kubeconfig", options.kubeconfig)):
        words += [flag, value] if value else []
    return f"kubectl gputop {shlex.join(words)}"


def _read_ledger(client: PrometheusClient, matchers: tuple[str, ...], query: LedgerQuery, progress: Progress) -> Ledger:
    from kubectl_gputop.accounting.prometheus.reader import read_ledger

    return read_ledger(client, matchers, query, progress)


def _prometheus_flags(options: ClusterOptions, with_token: bool) -> PrometheusFlags:
    url, service = options.prometheus_url, options.prometheus_service
    if url and service:  # A typed flag wins over the other one's variable.
        url_was_typed = "prometheus_url" in options.on_command_line
        if url_was_typed == ("prometheus_service" in options.on_command_line):
            raise UsageError("give --prometheus-url or --prometheus-service, not both")
        url, service = (url, None) if url_was_typed else (None, service)
    return PrometheusFlags(
        url=url or (None if service else os.environ.get("PROMETHEUS_ADDRESS")),
        service=service,
        token=os.environ.get("PROMETHEUS_TOKEN") if with_token else None,
        token_file=options.prometheus_token_file,
        token_command=options.prometheus_token_command,
        sigv4_region=options.prometheus_sigv4,
        headers=options.prometheus_header,
        ca=options.prometheus_ca,
        selector=options.prometheus_selector,
    )
