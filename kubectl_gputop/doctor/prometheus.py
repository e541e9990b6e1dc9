"""doctor's steps on finding and reaching Prometheus."""

from collections.abc import Iterator

from kubectl_gputop.doctor.permissions import grant_commands
from kubectl_gputop.doctor.steps import Fix, Step
from kubectl_gputop.http.transport import Transport
from kubectl_gputop.kube.api_discovery import ApiDiscovery
from kubectl_gputop.kube.authorization import Permission, get_json
from kubectl_gputop.metrics.prometheus.cadvisor import CPU_METRIC
from kubectl_gputop.metrics.prometheus.connection import PrometheusConnection, explain, is_proxy_denied
from kubectl_gputop.metrics.prometheus.search import Probe
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.model.ownership import PLAIN_KEYS, PLATFORM_KEYS

PROMETHEUS = "prometheus"
SCRAPE_FIX = (
    "Install dcgm-exporter, and have Prometheus scrape it. With the GPU Operator, set\n"
    "dcgmExporter.serviceMonitor.enabled=true, and give the ServiceMonitor the labels that your Prometheus selects."
)
_NAME_FIX = "Name it with --prometheus-service NAMESPACE/NAME:PORT or --prometheus-url URL, or try --source exec."
_OPENSHIFT_FIX = (
    "The service proxy drops your token, so OpenShift's Thanos has to be reached through its Route. That takes the\n"
    "cluster role cluster-monitoring-view:"
)
_OPENSHIFT_COMMAND = "kubectl gputop job -A --prometheus-token-command 'oc whoami -t' --prometheus-url https://{host}"
_ROUTE_HOST = "$(oc get route thanos-querier -n openshift-monitoring -o jsonpath='{.spec.host}')"


def prometheus_steps(
    transport: Transport, api_discovery: ApiDiscovery, connection: PrometheusConnection, user: str | None
) -> Iterator[Step]:
    if connection.configured:
        if connection.service:
            probe = connection.discovery.probe(connection.discovery.with_port(connection.service))
            if not probe.schemas:
                yield Step(PROMETHEUS, False, _outcome(probe), *_fix(transport, probe, user))
        return
    search = connection.discovery.search(exhaustive=True)
    connection.discovery.remember(search.choice)
    probes = [probe for probe in search.probes if not (probe.candidate.guessed and has_status(probe.error, 403, 404))]
    for probe in probes:
        yield Step("candidate", True, f"{probe.candidate} ({probe.candidate.why}): {_outcome(probe)}")
    if search.choice:
        yield Step(PROMETHEUS, True, f"chose {search.choice.candidate}, the first candidate that has GPU series")
    elif probes:
        best = next((probe for probe in probes if probe.error is None), probes[0])
        yield Step(PROMETHEUS, False, f"no candidate works. {_outcome(best)}", *_fix(transport, best, user))
    elif api_discovery.has_group("route.openshift.io"):
        yield Step(PROMETHEUS, False, "this is OpenShift, and no Route was given", *_openshift_fix(transport))
    else:
        visible = " that you may list" if search.listing_error else ""
        yield Step(PROMETHEUS, False, f"no Service{visible} looks like a Prometheus", _NAME_FIX)


def _outcome(probe: Probe) -> str:
    if probe.error:
        return explain(probe.candidate, probe.error, point_to_doctor=False)
    return "has GPU series" if probe.schemas else f"{probe.candidate} answers, but has no GPU series"


def _fix(transport: Transport, probe: Probe, user: str | None) -> Fix:
    candidate = probe.candidate
    if candidate.namespace == "openshift-monitoring":
        return _openshift_fix(transport)
    if probe.error is None:
        return SCRAPE_FIX, ()
    if is_proxy_denied(probe.error):
        return grant_commands([Permission("get", "services/proxy", candidate.namespace, name=candidate.target)], user)
    if has_status(probe.error, 401, 403):
        return (
            "For a tenant, add --prometheus-header 'X-Scope-OrgID: TENANT'. The service proxy drops credentials,\n"
            "so a token needs --prometheus-url URL with --prometheus-token-file FILE."
        ), ()
    return (
        f"See that it has a ready pod (kubectl get pods -n {candidate.namespace}), and that no NetworkPolicy keeps\n"
        "the API server from it. Or give its address with --prometheus-url."
    ), ()


def _openshift_fix(transport: Transport) -> Fix:
    try:
        path = "/apis/route.openshift.io/v1/namespaces/openshift-monitoring/routes/thanos-querier"
        host = str(get_json(transport, path)["spec"]["host"])
    except (GputopError, KeyError, TypeError):
        host = ""
    is_host_name = host.replace(".", "").replace("-", "").isalnum()
    return _OPENSHIFT_FIX, (_OPENSHIFT_COMMAND.format(host=host if is_host_name else _ROUTE_HOST),)


def kube_state_step(connection: PrometheusConnection) -> Step:
    """Say whether kube-state-metrics is scraped. It is optional, so this step never fails."""
    try:
        is_scraped = connection.has_series("kube_pod_owner") or connection.has_series("kube_pod_info")
    except GputopError as error:
        state = f"cannot tell whether it is scraped ({error})"
    else:
        state = "scraped" if is_scraped else "not scraped, so `usage` relies on the exporter's pod labels"
    keys, plain_keys = ",".join((*PLATFORM_KEYS, *PLAIN_KEYS)), ",".join(PLAIN_KEYS)
    flags = (
        f"'--metric-labels-allowlist=pods=[{keys}],jobs=[{keys}],namespaces=[{plain_keys}]' "
        f"'--metric-annotations-allowlist=pods=[{keys}]'"
    )
    return Step(
        "kube-state-metrics",
        True,
        f"{state}. To keep the owners of deleted pods, it needs the flags that -o yaml shows",
        f"Run kube-state-metrics with {flags}, and add the keys that you give to --by label= and --owner-key. "
        "On OpenShift its operator owns the flags: all pod labels are kept there, and no annotations.",
    )


def cadvisor_step(connection: PrometheusConnection) -> Step:
    """Say whether cAdvisor is scraped. It is optional, so this step never fails."""
    try:
        if connection.has_series(CPU_METRIC):
            return Step("cAdvisor", True, "scraped")
    except GputopError as error:
        return Step("cAdvisor", True, f"cannot tell whether it is scraped ({error})")
    detail = "not scraped, so CPU throttling and the growth of host memory are unknown"
    return Step("cAdvisor", True, detail, "Have Prometheus scrape /metrics/cadvisor of each kubelet.")
