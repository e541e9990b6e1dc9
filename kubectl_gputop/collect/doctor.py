"""Tries each step from the kubeconfig to a pod's sample."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.inventory import BUILT_IN, Inventory
from kubectl_gputop.collect.permissions import grant, permission_steps
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.api_discovery import ApiDiscovery
from kubectl_gputop.kube.authorization import Permission, get_json, user_name
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.metrics.fallback import AutoSource
from kubectl_gputop.metrics.prometheus.connection import PrometheusConnection, explain, is_proxy_denied
from kubectl_gputop.metrics.prometheus.discovery import Probe
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.devices import FRESH_SECONDS
from kubectl_gputop.model.errors import GputopError, UsageError, has_status
from kubectl_gputop.model.reports import Question, Report, Step
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.report.evidence import RuleContext

_SCRAPE = (
    "Install dcgm-exporter, and have Prometheus scrape it. With the GPU Operator, set\n"
    "dcgmExporter.serviceMonitor.enabled=true, and give the ServiceMonitor the labels that your Prometheus selects."
)
_NAME_IT = "Name it with --prometheus-service NAMESPACE/NAME:PORT or --prometheus-url URL, or try --source exec."
_OPENSHIFT = (
    "The service proxy drops your token, so OpenShift's Thanos has to be reached through its Route. That takes the\n"
    "cluster role cluster-monitoring-view:\n"
    "kubectl gputop job -A --prometheus-token-command 'oc whoami -t' --prometheus-url https://{host}"
)
_ROUTE_HOST = "$(oc get route thanos-querier -n openshift-monitoring -o jsonpath='{.spec.host}')"


def unreachable(error: GputopError) -> Report:
    fix = "Make `kubectl get pods` work first: gputop reads the same kubeconfig and takes the same flags."
    return Report(time.time(), steps=(Step("kubeconfig", False, str(error), fix),))


def examine(cluster: KubeClient, namespace: str | None, source: MetricsSource, resources: GpuResources) -> Report:
    transport = cluster.transport
    scope = f"namespace {namespace}" if namespace else "all namespaces"
    steps = [Step("kubeconfig", True, f"context {cluster.context}, {scope}")]
    report = Report(transport.now())
    try:
        version, catalog = get_json(transport, "/version").get("gitVersion"), ApiDiscovery(transport)
        user = user_name(transport)
        steps.append(Step("api-server", True, f"{transport.address}, {version}" + (f", as {user}" if user else "")))
        served = [found for key in KINDS if key not in BUILT_IN and (found := catalog.find(*key))]
        kinds = [*(resource for (group, _), resource in BUILT_IN.items() if group), *served]
        steps += permission_steps(transport, namespace, kinds, user)
    except UsageError:
        raise
    except GputopError as error:
        fix = "Log in again." if has_status(error, 401) else "Check the server's address, your network and any proxy."
        return replace(report, steps=(*steps, Step("api-server", False, str(error), fix)))
    custom = join_truncated(sorted({resource.name.kind for resource in served}), 30)
    steps.append(Step("job kinds", True, f"{custom}, and the built-in ones" if custom else "only the built-in ones"))
    if isinstance(source, AutoSource):
        steps += _search_steps(cluster, catalog, source.prometheus, user)
    cannot_list = {step.step for step in steps if step.ok is False}
    question = Question(namespace, hardware=not namespace and "list nodes" not in cannot_list)
    try:
        ctx = Collector(Inventory(cluster, question, resources), source).evidence()
    except UsageError:
        raise
    except GputopError as error:
        steps.append(Step("samples", None if "list pods" in cannot_list else False, str(error), "Try again."))
    else:
        report = replace(report, source=ctx.report.source, sample_age_seconds=ctx.report.sample_age_seconds)
        if ctx.metrics.source == "exporter" and not ctx.metrics.warnings:  # There is no Prometheus to mend.
            steps = [replace(step, ok=True) if step.step == "prometheus" else step for step in steps]
        steps += _sample_steps(ctx, explained="prometheus" in cannot_list)
    return replace(report, steps=tuple(steps))


def _search_steps(
    cluster: KubeClient, catalog: ApiDiscovery, access: PrometheusConnection, user: str | None
) -> Iterator[Step]:
    if access.configured:
        if access.service:
            probe = access.finder.probe(access.finder.with_port(access.service))
            if not probe.dialects:
                yield Step("prometheus", False, _outcome(probe), _fix(cluster, probe, user))
        return
    search = access.finder.search(exhaustive=True)
    access.finder.remember(choice := search.choice)
    probes = [
        one for one in search.probes if one.candidate.why != "a usual name" or not has_status(one.error, 403, 404)
    ]
    for probe in probes:
        yield Step("candidate", True, f"{probe.candidate} ({probe.candidate.why}): {_outcome(probe)}")
    if choice:
        yield Step("prometheus", True, f"chose {choice.candidate}, the first candidate that has GPU series")
    elif probes:
        first = next((probe for probe in probes if probe.error is None), probes[0])
        yield Step("prometheus", False, f"no candidate works. {_outcome(first)}", _fix(cluster, first, user))
    elif catalog.has_group("route.openshift.io"):
        yield Step("prometheus", False, "this is OpenShift, and no Route was given", _openshift_fix(cluster))
    else:
        denied = " that you may list" if search.listing_error else ""
        yield Step("prometheus", False, f"no Service{denied} looks like a Prometheus", _NAME_IT)


def _outcome(probe: Probe) -> str:
    if probe.error:
        return explain(probe.candidate, probe.error).removesuffix(" See `kubectl gputop doctor`.")
    return "has GPU series" if probe.dialects else f"{probe.candidate} answers, but has no GPU series"


def _fix(cluster: KubeClient, probe: Probe, user: str | None) -> str:
    candidate = probe.candidate
    if candidate.namespace == "openshift-monitoring":
        return _openshift_fix(cluster)
    if probe.error is None:
        return _SCRAPE
    if is_proxy_denied(probe.error):
        return grant([Permission("get", "services/proxy", candidate.namespace, name=candidate.target)], user)
    if has_status(probe.error, 401, 403):
        return (
            "For a tenant, add --prometheus-header 'X-Scope-OrgID: TENANT'. The service proxy drops credentials,\n"
            "so a token needs --prometheus-url URL with --prometheus-token-file FILE."
        )
    return (
        f"See that it has a ready pod (kubectl get pods -n {candidate.namespace}), and that no NetworkPolicy keeps\n"
        "the API server from it. Or give its address with --prometheus-url."
    )


def _openshift_fix(cluster: KubeClient) -> str:
    try:
        path = "/apis/route.openshift.io/v1/namespaces/openshift-monitoring/routes/thanos-querier"
        host = str(get_json(cluster.transport, path)["spec"]["host"])
    except (GputopError, KeyError, TypeError):
        host = ""
    return _OPENSHIFT.format(host=host if host.replace(".", "").replace("-", "").isalnum() else _ROUTE_HOST)


def _sample_steps(ctx: RuleContext, explained: bool) -> Iterator[Step]:
    metrics, report = ctx.metrics, ctx.report
    problems = {warning.code: warning.message for warning in report.warnings}
    if failure := problems.get("no-metrics") or problems.get("no-gpu-series"):
        fix = _SCRAPE if "no GPU series" in failure else "Check the address and credentials, or try --source exec."
        yield Step("gpu series", None, "not reached") if explained else Step("gpu series", False, failure, fix)
        return
    if metrics.source == "none":
        yield Step("gpu series", None, "not asked for (--source none)")
        return
    labels = f"pods in label {join_truncated(metrics.pod_labels)}" if metrics.pod_labels else "no pod labels"
    dialects = f"{join_truncated(metrics.dialects)}, {labels}" if metrics.dialects else "none in this scope"
    yield Step("gpu series", True, f"{dialects}; from {metrics.address}")
    for code in problems.keys() & {"several-clusters", "metrics-partial", "exporters-failed", "exec-failed"}:
        yield Step("gpu series", False, problems[code], "Narrow or mend the source, as that line says.")
    yield from _coverage_steps(ctx, "no-pod-labels" in problems)
    ages = [ctx.now - reading.device.sampled_at for reading in metrics.readings if reading.device.sampled_at]
    if ages:
        fresh = "metrics-stale" not in problems
        oldest = max((age for age in ages if age <= FRESH_SECONDS or not fresh), default=max(ages))
        fix = "Scrape the exporters at least once a minute, and see that their targets are up."
        yield Step("sample age", fresh, f"the oldest is {duration(oldest)} old", None if fresh else fix)


def _coverage_steps(ctx: RuleContext, unlabelled: bool) -> Iterator[Step]:
    if ctx.whole_cluster and ctx.metrics.covers_free_gpus:
        nodes = [node for node in ctx.report.nodes if node.has_gpus]
        dark = [node.name for node in nodes if not any(device.sampled_at for device in node.devices)]
        detail = f"{len(nodes) - len(dark)} of {pluralize(len(nodes), 'GPU node')} have samples"
        fix = "See that the exporter runs on those nodes, and that it tolerates their taints."
        yield Step(
            "nodes covered", not dark, detail + (f"; not {join_truncated(dark)}" if dark else ""), fix if dark else None
        )
    holders = [one for job in ctx.report.jobs for one in job.instances if one.allocated]
    silent = [one.pod.name for one in holders if ctx.join.is_silent(one, ctx.now)]
    detail = f"{sum(bool(one.devices) for one in holders)} of {pluralize(len(holders), 'GPU pod')} have samples"
    fix = (
        "The series name no pods. Set DCGM_EXPORTER_KUBERNETES=true on the exporter, and mount\n"
        "/var/lib/kubelet/pod-resources into it."
        if unlabelled
        else "See that the exporter runs on their nodes, and that Prometheus scrapes it there."
    )
    yield Step(
        "pods covered",
        not silent,
        detail + (f"; not {join_truncated(silent)}" if silent else ""),
        fix if silent else None,
    )
