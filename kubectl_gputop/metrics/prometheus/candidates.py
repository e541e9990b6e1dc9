"""Which Services may be a Prometheus, best first."""

import re
from collections.abc import Iterable

from msgspec import Struct

from kubectl_gputop.kube.api_discovery import segment
from kubectl_gputop.model.errors import UsageError


class _Meta(Struct):
    name: str
    namespace: str
    labels: dict[str, str] = {}


class _ServicePort(Struct):
    port: int
    name: str = ""


class _ServiceSpec(Struct):
    ports: list[_ServicePort] = []
    type: str = ""


class Service(Struct):
    """The fields of a Kubernetes Service that ranking needs."""

    metadata: _Meta
    spec: _ServiceSpec


class Candidate(Struct, frozen=True):
    """A Service that may be a Prometheus, with the way to reach its API."""

    namespace: str
    name: str
    port: str = ""
    prefix: str = ""
    https: bool = False
    why: str = ""
    guessed: bool = False
    """It may not exist, or may well be something else, so its failure says nothing about Prometheus."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" + (f":{self.port}" if self.port else "") + self.prefix

    @property
    def target(self) -> str:
        """The Service's name for the service proxy, and so for RBAC."""
        return ":".join(filter(None, ["https" if self.https else "", self.name, self.port]))

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{segment(self.namespace)}/services/{segment(self.target)}/proxy{self.prefix}"


class _Stack(Struct, frozen=True):
    """A monitoring stack, and how its query Service is recognised."""

    why: str
    name: str = "$^"
    labels: tuple[str, ...] = ()
    """Any one of them is enough."""
    prefix: str = ""
    port: int | None = None
    """Set where the name is so common that the Service needs this port too. Unless that is `web`, it is a guess."""


_APP = "app.kubernetes.io/name="
# A cluster's own Prometheus comes before stores that may hold several clusters.
_STACKS = (
    _Stack("kube-prometheus-stack", labels=("app=kube-prometheus-stack-prometheus",)),
    _Stack(
        "Arena's choice",
        labels=(
            "kubernetes.io/service-name=prometheus-admin",
            "kubernetes.io/service-name=prometheus-server",
            "kubernetes.io/name=Prometheus",
        ),
    ),
    _Stack("a Prometheus chart", r"(.*-)?prometheus(-k8s|-server)?", (f"{_APP}prometheus",)),
    _Stack("prometheus-operator", "prometheus-operated", ("operated-prometheus=true",)),
    _Stack(
        "VictoriaMetrics",
        r"vmsingle-.*|.*victoria-metrics(-single-server)?",
        (f"{_APP}vmsingle", f"{_APP}victoria-metrics-single"),
    ),
    _Stack("Thanos", r"(.*-)?thanos-quer(y|ier)(-frontend)?", (f"{_APP}thanos-query",)),
    _Stack("VictoriaMetrics cluster", r"(.*-)?vmselect(-.*)?", (f"{_APP}vmselect",), "/select/0/prometheus"),
    _Stack("Mimir", r"(.*-)?mimir-(gateway|nginx|query-frontend)", prefix="/prometheus"),
    _Stack("its name", r".*prometheus.*"),
    _Stack("Google's managed Prometheus", "frontend", port=9090),
)
_LOOK_ALIKE = re.compile(
    r"alertmanager|exporter|pushgateway|adapter|kube-state-metrics|blackbox|grafana|thanos-(discovery|ruler|sidecar)"
    r"|coredns|kube-(etcd|proxy|scheduler|controller-manager|dns)|kubelet|agent|vminsert|vmstorage|vmalert|webhook"
    r"|operator$"
)
_PORT_NAMES = ("http-web", "web", "http", "http-metrics", "https")
_PORTS = (9090, 9335, 8428, 8429, 8481, 10902, 80, 8080, 9091)

USUAL_NAMESPACES = ("monitoring", "prometheus", "observability", "cattle-monitoring-system")
GUESSES = tuple(
    Candidate("monitoring", name, port, why="a usual name", guessed=True)
    for name, port in (
        ("kube-prometheus-stack-prometheus", "9090"),
        ("prometheus-operated", "9090"),
        ("prometheus-server", "80"),
    )
)
"""For users who may reach a Service without being allowed to list them."""


def rank(services: Iterable[Service]) -> list[Candidate]:
    ranked = []
    for service in services:
        meta = service.metadata
        roles = (meta.labels.get(key, "") for key in ("app.kubernetes.io/name", "app.kubernetes.io/component", "app"))
        port = best_port(service)
        if port is None or service.spec.type == "ExternalName" or any(map(_LOOK_ALIKE.search, (meta.name, *roles))):
            continue
        labels = {f"{key}={value}" for key, value in meta.labels.items()}
        for position, stack in enumerate(_STACKS):
            if stack.port not in (None, port.port):
                continue
            if labels.intersection(stack.labels) or re.fullmatch(stack.name, meta.name):
                https = "https" in port.name or port.port == 443 or meta.namespace == "openshift-monitoring"
                candidate = Candidate(
                    meta.namespace,
                    meta.name,
                    str(port.port),
                    stack.prefix,
                    https,
                    why=stack.why,
                    guessed=bool(stack.port) and port.name != "web",
                )
                ranked.append((position, candidate))
                break
    # A query frontend rounds times and caches answers, so the querier behind it comes first.
    ranked.sort(key=lambda pair: (pair[0], pair[1].name.endswith("-frontend"), str(pair[1])))
    return [candidate for _, candidate in ranked]


def best_port(service: Service) -> _ServicePort | None:
    usable = [port for port in service.spec.ports if "grpc" not in port.name and "reloader" not in port.name]
    return min(usable, key=lambda port: (port.name not in _PORT_NAMES, port.port not in _PORTS), default=None)


def parse_service(text: str) -> Candidate:
    found = re.fullmatch(
        r"([a-z0-9-]+)/(https:)?([a-z0-9-]+)(?::([a-z0-9-]+))?((?:/[\w~-][\w.~-]*)*)/?", text, re.ASCII
    )
    if not found:
        raise UsageError(f"--prometheus-service takes NAMESPACE/NAME[:PORT][/PREFIX], not {text!r}")
    return Candidate(found[1], found[3], found[4] or "", prefix=found[5], https=bool(found[2]), why="given")
