import msgspec
import pytest

from kubectl_gputop.metrics.exporters import EXPORTERS
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.candidates import Service, parse_service, rank
from kubectl_gputop.model.errors import UsageError


def service(name, ports, **labels):
    spec = {"ports": [{"name": key, "port": port} for key, port in ports.items()]}
    return msgspec.convert({"metadata": {"name": name, "namespace": "m", "labels": labels}, "spec": spec}, Service)


def test_ranking():
    web = {"reloader-web": 8080, "grpc": 10901, "http-web": 9090}
    look_alikes = (
        "alertmanager",
        "prometheus-node-exporter",
        "operator",
        "coredns",
        "kube-etcd",
        "thanos-discovery",
        "grafana",
    )
    services = [
        service("x-mimir-gateway", {"http-metrics": 80}),
        service("vmselect-main", {"http": 8481}),
        service("prometheus-operator-prometheus", web),
        service("obs-kube-prometheus-stack-prometheus", web, app="kube-prometheus-stack-prometheus"),
        service("prometheus-agent-operated", web),
        service("thanos-query-frontend", {"http": 9090}),
        service("thanos-query", {"http": 9090}),
        service("postgres", {"sql": 5432}),
        *(service(f"kube-prometheus-stack-{name}", web) for name in look_alikes),
    ]
    assert list(map(str, rank(services))) == [
        "m/obs-kube-prometheus-stack-prometheus:9090",
        "m/prometheus-operator-prometheus:9090",
        "m/thanos-query:9090",
        "m/thanos-query-frontend:9090",
        "m/vmselect-main:8481/select/0/prometheus",
        "m/x-mimir-gateway:80/prometheus",
    ]


def test_googles_frontend_comes_last_and_only_on_its_port():
    services = [service("frontend", {"web": 9090}), service("my-prometheus-x", {"web": 9090})]
    assert [candidate.name for candidate in rank(services)] == ["my-prometheus-x", "frontend"]
    assert rank([service("frontend", {"http": 80})]) == []
    assert [rank([service("frontend", {name: 9090})])[0].guessed for name in ("web", "http")] == [False, True]


def test_a_given_service_becomes_a_proxy_path():
    assert parse_service("m/https:thanos:web/a/b/").path == "/api/v1/namespaces/m/services/https:thanos:web/proxy/a/b"
    for text in ("thanos", "m/x/../../../secrets", "m/x?y", "m/x:1:2:3"):
        with pytest.raises(UsageError):
            parse_service(text)


def test_a_selector_is_matchers_and_nothing_else():
    assert promql.parse_matchers("""{cluster="a,b", zone=~'eu.*', env=prod}""") == (
        'cluster="a,b"',
        'zone=~"eu.*"',
        'env="prod"',
    )
    with pytest.raises(UsageError):
        promql.parse_matchers('a="b"} or up{a="')


def test_the_query_that_looks_for_every_dialect_fits_a_url():
    queries = promql.presence_queries(EXPORTERS, ('cluster="production-east"',))
    assert sum(map(len, queries)) < promql.MAX_QUERY_LENGTH
    assert max(map(promql.url_length, queries)) <= promql.MAX_QUERY_LENGTH
