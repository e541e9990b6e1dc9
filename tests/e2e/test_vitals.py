"""CPU and host memory from cAdvisor's series, and `why` for a job that runs."""

import json
import time

import pytest

from kubectl_gputop.demo.objects import stamp
from lab import faults
from lab.kubelet import serve_logs
from lab.series import cadvisor
from tests.support import HOUR, ago, gpus, node, pick, pod

GIB = 2**30


def limited(path, **limits):
    manifest = pod(path, 2)
    manifest["spec"]["containers"][0]["resources"]["limits"] |= limits
    manifest["spec"]["containers"].append({"name": "proxy", "image": "proxy", "resources": {"limits": {"cpu": "1"}}})
    return manifest


def scraped(path, cores, memory, throttled):
    """With the pod's cgroup, both kinds of sandbox, a sidecar and a second scrape, as a kubelet gives them."""
    others = [line for name in ("", "POD", "proxy") for line in cadvisor(path, 1, GIB, 99, name)]
    return [*others, *(line for copy in "ab" for line in cadvisor(path, cores, memory, throttled, replica=copy))]


def test_a_starved_job_with_its_vitals_and_progress(plane, api, store, gputop, cleanup):
    api.create(node(), limited("a/train", cpu="8", memory="64Gi"))
    bar = f"{stamp(ago(40))} secret-run:  25%|##  | 15000/60000 [2:00:00<6:00:00, 2.08it/s, token=abc]\n"
    serve_logs(plane, "n1", lambda container, previous: bar, cleanup)
    store.publish(gpus("a/train", 2, duty=60), scraped("a/train", 7.9, 41 * GIB, 94), history=HOUR)
    result = gputop.json("why train -n a")
    (answer,) = result.items
    assert answer["cause"] == "job-cpu-starved" and "resources.limits.cpu" in answer["summary"]
    keys = (
        "meanDutyCyclePercent cpuCores cpuLimitCores cpuThrottledPercent powerWatts powerLimitWatts peakMemoryPercent"
    )
    assert pick(answer["vitals"], *keys.split()) == pytest.approx((60, 7.9, 8, 94, 500, 700, 75), rel=0.04)
    assert pick(answer["progress"], "step", "totalSteps", "remainingSeconds") == (15000, 60000, 6 * HOUR)
    assert "secret-run" not in result.out and result.json["complete"]
    (instance,) = gputop.json("job train -n a").items[0]["instances"]
    assert pick(instance, "hostMemoryBytes", "hostMemoryLimitBytes") == (41 * GIB, 64 * GIB)
    assert [finding["id"] for finding in gputop.json("job -A").items[0]["findings"]] == ["job-cpu-starved"]
    with gputop.live("job train -n a") as frames:
        assert frames.until(lambda frame: frame.items[0]["instances"][0]["hostMemoryBytes"] == 41 * GIB)


def test_growing_memory_is_judged_for_a_named_job(api, prometheus, gputop):
    api.create(node(), limited("a/train", memory="64Gi"))
    lines = scraped("a/train", 2, lambda ago: (54 - 10 * ago / HOUR) * GIB, None)
    prometheus.publish(gpus("a/train", 2), lines, history=HOUR)
    (finding,) = gputop.json("check train -n a --fail-on warning", code=1).items
    assert finding["id"] == "job-memory-growing"
    assert finding["evidence"]["remainingSeconds"] == pytest.approx(HOUR, rel=0.05)
    assert gputop.json("check -n a").items == []


def test_without_cadvisor_metrics_server_stands_in(plane, api, prometheus, gputop, cleanup):
    api.create(node(), limited("a/train", cpu="8"))
    prometheus.publish(gpus("a/train", 2), history=HOUR)
    assert "CPU (needs cAdvisor or metrics-server)" in gputop("why train -n a").out
    containers = [{"name": "main", "usage": {"cpu": "2500000000n", "memory": "1048576Ki"}}]
    item = {"metadata": {"namespace": "a", "name": "train"}, "timestamp": stamp(time.time()), "containers": containers}
    proxy = faults.Proxy(plane, f"https://127.0.0.1:{plane.port}", cleanup)
    body = json.dumps({"metadata": {}, "items": [item]}).encode()
    proxy.choose = lambda path: (lambda handler, _: handler.reply(200, body)) if "metrics.k8s.io" in path else None
    vitals = gputop.json("why train -n a --server", proxy.url).items[0]["vitals"]
    assert pick(vitals, "cpuCores", "hostMemoryBytes", "cpuThrottledPercent") == (2.5, GIB, None)
