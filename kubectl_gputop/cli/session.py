"""From flags to a cluster and a metrics source."""

import os
import re
import shlex
from collections.abc import Callable
from functools import cached_property
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import replace

from kubectl_gputop.cli.output import Printer, start_logging
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.live import Live
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.cluster import Cluster, connect
from kubectl_gputop.kube.http import HttpTransport
from kubectl_gputop.kube.kubeconfig import ConnectionFlags
from kubectl_gputop.metrics.access import PrometheusAccess, PrometheusFlags
from kubectl_gputop.metrics.exporters import Exporters
from kubectl_gputop.metrics.fallback import Fallback
from kubectl_gputop.metrics.recorder import Recorder
from kubectl_gputop.metrics.source import MetricsSource, NoSource
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.reports import Question, Report
from kubectl_gputop.render.views import View

# kubectl's 0 means no limit, and here every wait has one.
_LONGEST_TIMEOUT_SECONDS = 3600
_MOST_FALLBACK_NODES = 50


class Session:
    def __init__(self, flags: dict[str, Any]) -> None:
        self.flags = flags
        self.timeout: float = flags["request_timeout"] or _LONGEST_TIMEOUT_SECONDS
        self._context = click.get_current_context()
        start_logging(flags)

    @cached_property
    def cluster(self) -> Cluster:
        if self.flags["demo"]:
            from kubectl_gputop.demo.cluster import demo_cluster

            return demo_cluster()
        return connect(self.connection_flags, self.timeout)

    @property
    def connection_flags(self) -> ConnectionFlags:
        return ConnectionFlags(**{name: self.flags[name] for name in ConnectionFlags.__struct_fields__})

    @property
    def namespace(self) -> str | None:
        """None for all. The demo has no namespace of the user's, so it shows all unless given one."""
        given: str | None = self.flags["namespace"]
        if self.flags["all_namespaces"] or (self.flags["demo"] and not given):
            return None
        if given and not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", given):
            raise UsageError(f"{given!r} is not a namespace name: those have lower-case letters, digits and dashes")
        return given or self.cluster.namespace

    @property
    def prometheus_flags(self) -> PrometheusFlags:
        flags = self.flags
        url, service = flags["prometheus_url"], flags["prometheus_service"]
        if url and service:
            typed = [
                self._context.get_parameter_source(name) is ParameterSource.COMMANDLINE
                for name in ("prometheus_url", "prometheus_service")
            ]
            if typed[0] == typed[1]:
                raise UsageError("give --prometheus-url or --prometheus-service, not both")
            url, service = (url, None) if typed[0] else (None, service)
        return PrometheusFlags(
            url or (None if service else os.environ.get("PROMETHEUS_ADDRESS")),
            service,
            os.environ.get("PROMETHEUS_TOKEN"),
            flags["prometheus_token_file"],
            flags["prometheus_token_command"],
            flags["prometheus_header"],
            flags["prometheus_ca"],
            flags["prometheus_selector"],
        )

    def source(self, live: bool = False) -> MetricsSource:
        if self.flags["source"] == "none":
            return NoSource()
        if self.flags["demo"]:
            from kubectl_gputop.demo.metrics import DemoSource

            return DemoSource()
        if self.flags["source"] in ("exec", "exporter"):
            return self._direct_source(live)
        prometheus = PrometheusAccess(self.cluster, self.prometheus_flags)
        exporters = self._direct_source(live, _MOST_FALLBACK_NODES) if self.flags["source"] == "auto" else None
        return Fallback(prometheus, exporters, self._alternative())

    def _direct_source(self, live: bool, most_nodes: int | None = None) -> MetricsSource:
        transport = self.cluster.transport
        source: MetricsSource = Exporters(transport, most_nodes)
        if self.flags["source"] == "exec" and isinstance(transport, HttpTransport):
            from kubectl_gputop.metrics.containers import Containers

            source = Containers(transport)
        return Recorder(source, transport.now) if live else source

    def _alternative(self) -> str:
        """This command with a source that needs no Prometheus. It is rebuilt, as the typed one may hold a token."""
        command, params = self._context.command.name or "job", self._context.params
        words = [command, *filter(None, [params.get("target"), *params.get("names", ())])]
        if command in ("node", "device") or not (namespace := self.namespace):
            words += ["-A"] * (command not in ("node", "device")) + ["--source", "exporter"]
        else:
            words += ["-n", namespace, "--source", "exec"]
        for name in ("context", "kubeconfig"):
            words += [f"--{name}", self.flags[name]] if self.flags[name] else []
        return f"kubectl gputop {shlex.join(words)}"

    @property
    def resources(self) -> GpuResources:
        return GpuResources(self.flags["gpu_resource"])

    def collector(self, question: Question, live: bool = False) -> Collector:
        return Collector(self.cluster, self.source(live), question, self.resources, live)

    def present(
        self, question: Question, view: View, observe: Callable[[Report], Report] = lambda report: report
    ) -> Report | None:
        """Gives the report, unless it was a live view."""
        printer = Printer(view, self.flags)
        if not printer.live:
            collector = self.collector(question)
            return printer.once(lambda: observe(collector.report()))
        instance = question.instance
        if printer.interactive and not question.since_seconds:  # The user may go anywhere from there.
            question = replace(question, instance=None, temperatures=True, power=True)
        live = Live(self.collector(question, live=True))
        printer.follow(lambda focus: observe(live.frame(focus)), instance)
        return None
