"""From flags to a source of samples."""

import os
import shlex

from click.core import ParameterSource

from kubectl_gputop.cli.session import Session
from kubectl_gputop.http.transport import HttpTransport
from kubectl_gputop.metrics.fallback import AutoSource
from kubectl_gputop.metrics.prometheus.connection import PrometheusConnection, PrometheusFlags
from kubectl_gputop.metrics.recorder import Recorder
from kubectl_gputop.metrics.scrape_source import ScrapeSource
from kubectl_gputop.metrics.source import MetricsSource, NoSource
from kubectl_gputop.model.errors import UsageError

_MOST_FALLBACK_NODES = 50


def choose_source(session: Session, live: bool) -> MetricsSource:
    chosen = session.flags["source"]
    if chosen == "none":
        return NoSource()
    if session.flags["demo"]:
        from kubectl_gputop.demo.metrics import DemoSource

        return DemoSource()
    if chosen in ("exec", "exporter"):
        return _direct_source(session, live)
    exporters = _direct_source(session, live, _MOST_FALLBACK_NODES) if chosen == "auto" else None
    return AutoSource(
        PrometheusConnection(session.cluster, _prometheus_flags(session)), exporters, _alternative(session)
    )


def _direct_source(session: Session, live: bool, most_nodes: int | None = None) -> MetricsSource:
    transport = session.cluster.transport
    source: MetricsSource = ScrapeSource(transport, most_nodes)
    if session.flags["source"] == "exec" and isinstance(transport, HttpTransport):
        from kubectl_gputop.metrics.exec_source import ExecSource

        source = ExecSource(transport)
    return Recorder(source, transport.now) if live else source


def _alternative(session: Session) -> str:
    """This command with a source that needs no Prometheus. It is rebuilt, as the typed one may hold a token."""
    command, params = session.context.command.name or "job", session.context.params
    words = [command, *filter(None, [params.get("target"), *params.get("names", ())])]
    if command in ("node", "device") or not (namespace := session.namespace):
        words += ["-A"] * (command not in ("node", "device")) + ["--source", "exporter"]
    else:
        words += ["-n", namespace, "--source", "exec"]
    for name in ("context", "kubeconfig"):
        words += [f"--{name}", session.flags[name]] if session.flags[name] else []
    return f"kubectl gputop {shlex.join(words)}"


def _prometheus_flags(session: Session) -> PrometheusFlags:
    flags = session.flags
    url, service = flags["prometheus_url"], flags["prometheus_service"]
    if url and service:
        typed = [
            session.context.get_parameter_source(name) is ParameterSource.COMMANDLINE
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
