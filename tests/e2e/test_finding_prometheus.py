from lab.monitoring import expose, serve_pages
from tests.support import gpu, pod

EMPTY = '{"status":"success","data":{"resultType":"vector","result":[]}}'


def duty(result):
    return result.items[0]["dutyCyclePercent"]


def test_look_alikes_are_never_asked_and_an_empty_prometheus_is_passed_over(
    plane, api, prometheus_server, gputop, cleanup
):
    asked = []
    decoy = serve_pages(lambda path: asked.append(path) or EMPTY, cleanup)
    for name in ("prometheus-pushgateway", "kube-prometheus-stack-alertmanager", "prometheus-operator"):
        expose(plane, f"monitoring/{name}", decoy)
    expose(
        plane,
        "monitoring/kps-prometheus",
        serve_pages(lambda path: EMPTY, cleanup),
        {"app": "kube-prometheus-stack-prometheus"},
    )
    expose(plane, "gpu/prometheus-operated", prometheus_server.port)
    api.create(pod("default/train", 1))
    prometheus_server.publish(gpu("default/train", duty=42))
    assert duty(gputop.json("job")) == 42
    assert asked == []


def test_the_choice_is_remembered_until_it_stops_working(plane, api, prometheus_server, gputop):
    def searches():
        return sum(request.startswith("list /api/v1/services") for request in plane.requests())

    first = expose(plane, "monitoring/prometheus-k8s", prometheus_server.port)
    api.create(pod("default/train", 1))
    prometheus_server.publish(gpu("default/train", duty=42))
    before = searches()
    assert [duty(gputop.json("job")) for _ in range(2)] == [42, 42]
    assert searches() == before + 1
    for manifest in first:
        api.delete(manifest)
    expose(plane, "elsewhere/thanos-query", prometheus_server.port)
    assert duty(gputop.json("job")) == 42
    assert searches() == before + 2


def test_flags_and_variables_name_a_prometheus(plane, api, prometheus_server, gputop):
    expose(plane, "odd/metrics", prometheus_server.port)
    api.create(pod("default/train", 1))
    prometheus_server.publish(gpu("default/train", duty=42))
    assert duty(gputop.json("job --prometheus-service odd/metrics")) == 42
    assert duty(gputop.json("job", GPUTOP_PROMETHEUS_SERVICE="odd/metrics:9090")) == 42
    assert duty(gputop.json("job", PROMETHEUS_ADDRESS=prometheus_server.url)) == 42
    assert duty(gputop.json("job --prometheus-url", prometheus_server.url, GPUTOP_PROMETHEUS_SERVICE="no/such")) == 42


def test_without_prometheus_allocation_is_printed_with_one_warning(api, gputop):
    api.create(pod("default/train", 3))
    result = gputop("job")
    assert result.rows[1][:7] == ["train", "Pod", "Running", "3", "3", "N/A", "N/A"]
    assert len(result.err.splitlines()) == 1
    assert "--prometheus-url" in result.err
