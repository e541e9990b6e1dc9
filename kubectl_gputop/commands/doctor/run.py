"""Runs doctor's steps in order. Unlike other commands, it probes the servers itself before it takes a snapshot."""

import time

from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import SnapshotRequest
from kubectl_gputop.analysis.view import select
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import BUILT_IN_OWNERS, InformerFactory
from kubectl_gputop.collect.sources import AutoSource
from kubectl_gputop.commands.doctor.kube_state import kube_state_step
from kubectl_gputop.commands.doctor.permissions import LIST_NODES, LIST_PODS, QUEUE_KINDS, permission_steps
from kubectl_gputop.commands.doctor.prometheus import PROMETHEUS, prometheus_steps
from kubectl_gputop.commands.doctor.report import DoctorReport, Step
from kubectl_gputop.commands.doctor.samples import sample_steps
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.api_discovery import ApiDiscovery
from kubectl_gputop.kube.authorization import get_json, user_name
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.errors import GputopError, UsageError, has_status
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import join_truncated


def without_cluster(error: GputopError) -> DoctorReport:
    fix = "Make `kubectl get pods` work first: gputop reads the same kubeconfig and takes the same flags."
    return DoctorReport(header=Header(now=time.time()), steps=(Step("kubeconfig", False, str(error), fix),))


def run_doctor(
    factory: InformerFactory, namespace: str | None, source: MetricsSource, resources: GpuResources
) -> DoctorReport:
    client, transport = factory.client, factory.client.transport
    scope = f"namespace {namespace}" if namespace else "all namespaces"
    steps = [Step("kubeconfig", True, f"context {client.context}, {scope}")]
    header = Header(now=transport.now(), context=client.context)
    try:
        version, api_discovery = get_json(transport, "/version").get("gitVersion"), ApiDiscovery(transport)
        user = user_name(transport)
        steps.append(Step("api-server", True, f"{transport.address}, {version}" + (f", as {user}" if user else "")))
        custom = [found for kind in KINDS if kind not in BUILT_IN_OWNERS and (found := api_discovery.find(*kind))]
        built_in = [resource for (group, _), resource in BUILT_IN_OWNERS.items() if group]
        queue_kinds = [found for kind in QUEUE_KINDS if (found := api_discovery.find(*kind))]
        steps += permission_steps(transport, namespace, built_in + custom, queue_kinds, user)
    except UsageError:
        raise
    except GputopError as error:
        fix = "Log in again." if has_status(error, 401) else "Check the server's address, your network and any proxy."
        return DoctorReport(header=header, steps=(*steps, Step("api-server", False, str(error), fix)))
    kinds = join_truncated(sorted({resource.name.kind for resource in custom}), 30)
    steps.append(Step("job kinds", True, f"{kinds}, and the built-in ones" if kinds else "only the built-in ones"))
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
    metrics = view.snapshot.metrics
    if metrics.source == "exporter" and not metrics.warnings:  # The cluster does without a Prometheus.
        steps = [replace(step, ok=True) if step.step == PROMETHEUS else step for step in steps]
    steps += sample_steps(view, prometheus_failed=PROMETHEUS in failed)
    if isinstance(source, AutoSource) and metrics.source == "prometheus":
        steps.append(kube_state_step(source.prometheus))
    header = replace(
        header, now=view.header.now, source=metrics.source, sample_age_seconds=view.header.sample_age_seconds
    )
    return DoctorReport(header=header, steps=tuple(steps))
