"""`doctor`: tries each step from the kubeconfig to a pod's sample, and says how to fix the one that fails."""

import time

from msgspec.structs import replace

from kubectl_gputop import __version__
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import SnapshotRequest
from kubectl_gputop.analysis.view import ClusterView, select
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.collect.sources import AutoSource
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.doctor.permissions import LIST_NODES, LIST_PODS, cluster_steps
from kubectl_gputop.doctor.prometheus import PROMETHEUS, cadvisor_step, kube_state_step, prometheus_steps
from kubectl_gputop.doctor.samples import sample_steps
from kubectl_gputop.doctor.steps import Step
from kubectl_gputop.kube.api_discovery import ApiDiscovery
from kubectl_gputop.kube.authorization import get_json, user_name
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.errors import GputopError, UsageError, has_status
from kubectl_gputop.model.results import Header, Result

_VERSION = Step("gputop", True, f"version {__version__}")


class DoctorReport(Result, frozen=True, kw_only=True):
    """The steps in the order in which they were tried."""

    steps: tuple[Step, ...] = ()


def without_cluster(error: GputopError) -> DoctorReport:
    fix = "Make `kubectl get pods` work first: gputop reads the same kubeconfig and takes the same flags."
    return DoctorReport(header=Header(now=time.time()), steps=(_VERSION, Step("kubeconfig", False, str(error), fix)))


def run_doctor(
    factory: InformerFactory, namespace: str | None, source: MetricsSource, resources: GpuResources
) -> DoctorReport:
    client, transport = factory.client, factory.client.transport
    scope = f"namespace {namespace}" if namespace else "all namespaces"
    steps = [_VERSION, Step("kubeconfig", True, f"context {client.context}, {scope}")]
    header = Header(now=transport.now(), context=client.context)
    try:
        version, api_discovery = get_json(transport, "/version").get("gitVersion"), ApiDiscovery(transport)
        user = user_name(transport)
        steps.append(Step("api-server", True, f"{transport.address}, {version}" + (f", as {user}" if user else "")))
        steps += cluster_steps(transport, api_discovery, namespace, user)
    except UsageError:
        raise
    except GputopError as error:
        fix = "Log in again." if has_status(error, 401) else "Check the server's address, your network and any proxy."
        return DoctorReport(header=header, steps=(*steps, Step("api-server", False, str(error), fix)))
    if isinstance(source, AutoSource):
        steps += prometheus_steps(transport, api_discovery, source.prometheus, user)
    failed = {step.step for step in steps if step.ok is False}
    selection = Selection(namespace=namespace, with_nodes=not namespace and LIST_NODES not in failed)
    try:
        with Collector(factory, source, SnapshotRequest(selection=selection), resources) as collector:
            view = select(collector.snapshot(), selection)
    except UsageError:
        raise
    except GputopError as error:
        steps.append(Step("samples", None if LIST_PODS in failed else False, str(error), "Try again."))
        return DoctorReport(header=header, steps=tuple(steps))
    header = replace(view.header, namespace=None, warnings=())
    return DoctorReport(header=header, steps=tuple(_with_samples(steps, view, source, PROMETHEUS in failed)))


def _with_samples(steps: list[Step], view: ClusterView, source: MetricsSource, prometheus_failed: bool) -> list[Step]:
    metrics = view.snapshot.metrics
    if metrics.source == "exporter" and not metrics.warnings:  # The cluster does without a Prometheus.
        steps = [replace(step, ok=True) if step.step == PROMETHEUS else step for step in steps]
    steps += sample_steps(view, prometheus_failed)
    if isinstance(source, AutoSource) and metrics.source == "prometheus":
        steps += [kube_state_step(source.prometheus), cadvisor_step(source.prometheus)]
    return steps
