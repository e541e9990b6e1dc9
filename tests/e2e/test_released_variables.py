"""The released environment variables. The rest of the interface is in tests/unit/test_released_interface.py."""

import pytest

from lab import faults
from lab.monitoring import expose
from tests.e2e.test_managed_prometheus import AWS
from tests.support import gpu, pick, pod


@pytest.fixture
def proxy(plane, api, prometheus_server, cleanup):
    """A Prometheus that gputop cannot find by itself, behind a proxy that records the requests."""
    api.create(pod("default/train", 1), pod("default/custom", {"example.org/gpu": "2"}))
    prometheus_server.publish(gpu("default/train", duty=42, site="north"))
    cleanup.callback(prometheus_server.clear)
    return faults.Proxy(plane, prometheus_server.url, cleanup)


def test_each_metrics_flag_is_also_a_variable(plane, proxy, prometheus_server, gputop, tmp_path):
    def jobs(**variables):
        proxy.requests.clear()
        return gputop.json("job", GPUTOP_PROMETHEUS_CA=plane.authority.certificate, **variables).named

    def headers(*names):
        return {pick(request, *names) for request in proxy.requests}

    (tmp_path / "token").write_text("from-file\n")
    found = jobs(
        GPUTOP_PROMETHEUS_URL=proxy.url,
        GPUTOP_PROMETHEUS_TOKEN_FILE=tmp_path / "token",
        GPUTOP_PROMETHEUS_HEADER="X-First: a b\nX-Second: c",
        GPUTOP_PROMETHEUS_SELECTOR='site="north"',
        GPUTOP_GPU_RESOURCE="example.org/gpu",
    )
    assert (found["train"]["dutyCyclePercent"], found["custom"]["allocatedGpus"]) == (42, 2)
    assert headers("Authorization", "X-First", "X-Second") == {("Bearer from-file", "a b", "c")}
    assert any("north" in request["path"] for request in proxy.requests)

    jobs(GPUTOP_PROMETHEUS_URL=proxy.url, GPUTOP_PROMETHEUS_TOKEN_COMMAND="echo from-command")
    assert headers("Authorization") == {("Bearer from-command",)}

    jobs(PROMETHEUS_ADDRESS=proxy.url, PROMETHEUS_TOKEN="from-variable")
    assert headers("Authorization") == {("Bearer from-variable",)}

    jobs(GPUTOP_PROMETHEUS_URL=proxy.url, GPUTOP_PROMETHEUS_SIGV4="eu-west-1", **AWS)
    assert {"/eu-west-1/aps/" in request["Authorization"] for request in proxy.requests} == {True}

    expose(plane, "tools/unguessable", prometheus_server.port, port=1234)
    assert gputop.json("job train").items[0]["dutyCyclePercent"] is None
    result = gputop.json("job train", GPUTOP_PROMETHEUS_SERVICE="tools/unguessable:1234")
    assert result.items[0]["dutyCyclePercent"] == 42
