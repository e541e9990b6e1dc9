"""From flags to a cluster and a metrics source."""

import logging
import os
import re
from functools import cached_property
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import replace

from kubectl_gputop.cli.output import Printer
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.live import Live
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.cluster import Cluster, connect
from kubectl_gputop.kube.kubeconfig import ConnectionFlags
from kubectl_gputop.metrics.access import PrometheusAccess, PrometheusFlags
from kubectl_gputop.metrics.source import MetricsSource, NoSource
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.reports import Question, Report
from kubectl_gputop.render.views import View

# kubectl's 0 means no limit, and here every wait has one.
_LONGEST_TIMEOUT_SECONDS = 3600


class Session:
    def __init__(self, flags: dict[str, Any]) -> None:
        self.flags = flags
        self.timeout: float = flags["request_timeout"] or _LONGEST_TIMEOUT_SECONDS
        self._context = click.get_current_context()
        _set_up_logging(flags["verbosity"])
        if flags["demo"]:
            click.echo("This is a simulated cluster (--demo): no number here was measured.", err=True)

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
        return PrometheusAccess(self.cluster, self.prometheus_flags)

    @property
    def resources(self) -> GpuResources:
        return GpuResources(self.flags["gpu_resource"])

    def collector(self, question: Question, live: bool = False) -> Collector:
        return Collector(self.cluster, self.source(live), question, self.resources, live)

    def present(self, question: Question, view: View) -> Report | None:
        """Gives the report, unless it was a live view."""
        printer = Printer(view, self.flags)
        if not printer.live:
            return printer.once(self.collector(question).report)
        instance = question.instance
        if printer.interactive and not question.since_seconds:  # The user may go anywhere from there.
            question = replace(question, instance=None, temperatures=True)
        printer.follow(Live(self.collector(question, live=True)).frame, instance)
        return None


def _set_up_logging(verbosity: int) -> None:
    """Only our own log: the libraries' may quote headers."""
    logging.getLogger().addHandler(logging.NullHandler())
    if verbosity > 0:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(relativeCreated)6.0fms %(message)s"))
        log = logging.getLogger("kubectl_gputop")
        log.handlers = [handler]
        log.setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)
