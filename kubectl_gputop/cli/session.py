"""From flags to a cluster, and from a question to its answer on the screen."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from kubectl_gputop.cli.output import Printer, start_logging
from kubectl_gputop.collect.inventory import Inventory
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.client import KubeClient, connect
from kubectl_gputop.kube.kubeconfig import ConnectionFlags
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.reports import Question, Report
from kubectl_gputop.render.views import View

if TYPE_CHECKING:
    from kubectl_gputop.collect.collector import Collector


class Session:
    def __init__(self, flags: dict[str, Any]) -> None:
        self.flags = flags
        self.timeout: float = flags["request_timeout"]
        self.context = click.get_current_context()
        start_logging(flags)

    @cached_property
    def cluster(self) -> KubeClient:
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

    def source(self, live: bool = False) -> MetricsSource:
        from kubectl_gputop.cli.sources import choose_source

        return choose_source(self, live)

    @property
    def resources(self) -> GpuResources:
        return GpuResources(self.flags["gpu_resource"])

    def collector(self, question: Question, live: bool = False) -> "Collector":
        inventory = Inventory(self.cluster, question, self.resources, live)
        # The server works on the lists while the rest is imported.
        from kubectl_gputop.collect.collector import Collector

        return Collector(inventory, self.source(live))

    def present(
        self, question: Question, view: View[Report], observe: Callable[[Report], Report] = lambda report: report
    ) -> Report | None:
        """Gives the report, unless it was a live view."""
        printer = Printer(view, self.flags)
        if not printer.live:
            collector = self.collector(question)
            return printer.once(lambda: observe(collector.report()))
        instance = question.instance
        if printer.interactive and not question.since_seconds:  # The user may go anywhere from there.
            question = replace(question, instance=None, temperatures=True, power=True)
        from kubectl_gputop.collect.live import Live

        live = Live(self.collector(question, live=True))
        printer.follow(lambda focus: observe(live.frame(focus)), instance)
        return None
