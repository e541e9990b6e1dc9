"""Turns a command's options into a connection, a metrics source and a collector."""

import re
import shlex
from collections.abc import Collection
from functools import cached_property

import msgspec
from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import SnapshotRequest
from kubectl_gputop.cli.options import ClusterOptions
from kubectl_gputop.cli.sources import Sources
from kubectl_gputop.cli.terminal import start_logging
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.client import KubeClient, connect
from kubectl_gputop.kube.kubeconfig import ConnectionFlags
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.errors import UsageError


class Session:
    """One command's access to the cluster. It connects when it is first used."""

    def __init__(self, options: ClusterOptions) -> None:
        self._options = options
        self.resources = GpuResources(options.gpu_resource)
        self._sources = Sources(options)
        self._watched: dict[str | None, tuple[InformerFactory, MetricsSource]] = {}
        start_logging(options)

    @cached_property
    def client(self) -> KubeClient:
        if self._options.demo:
            from kubectl_gputop.demo.cluster import demo_cluster

            return demo_cluster()
        flags = msgspec.convert(self._options, ConnectionFlags, from_attributes=True)
        return connect(flags, self._options.request_timeout)

    @property
    def namespace(self) -> str | None:
        """The command's namespace, or None for all. The demo has none of the user's, so it shows all by default."""
        options, name = self._options, self._options.namespace
        if options.all_namespaces or not options.namespaced or (options.demo and not name):
            return None
        if name and not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name):
            raise UsageError(f"{name!r} is not a namespace name: those have lower-case letters, digits and dashes")
        return name or self.client.namespace

    def source(self, factory: InformerFactory, namespace: str | None = None) -> MetricsSource:
        return self._sources.make(factory, namespace, _without_prometheus(self._options, namespace or self.namespace))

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
        return Collector(factory, source, replace(request, owner_key=self._options.owner_key), self.resources)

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
