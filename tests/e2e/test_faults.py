"""Both servers behind a proxy that spoils their answers. A command that outlived its limit would fail by timing out."""

import json

import pytest

from lab import faults
from lab.monitoring import serve_pages
from tests.support import HOUR, gpu, pick, pod

LASTING = {
    "stall": (faults.stall, "did not answer in 2s"),
    "drip": (faults.drip, "did not answer in 2s"),
    "reset": (faults.reset, "broke"),
    "throttled": (faults.status(429, Retry_After="3600"), "injected 429"),
    "500": (faults.status(500), "injected 500"),
    "login": (faults.login_page, "login page"),
    "endless": (faults.endless, "more than 256 MiB"),
}


@pytest.fixture
def behind(plane, api, prometheus, gputop, cleanup):
    """The two proxies, and a way to run a command through them."""
    api.create(pod("default/train", 2), pod("default/other", 1))
    prometheus.publish(
        gpu("default/train", duty=42) + gpu("default/train", 1, duty=42) + gpu("default/other", 2), history=HOUR
    )
    kube, metrics = faults.Proxy(plane, plane.url, cleanup), faults.Proxy(plane, prometheus.url, cleanup)
    flags = ("--server", kube.url, "--prometheus-url", metrics.url, "--prometheus-ca", plane.authority.certificate)
    return kube, metrics, lambda line, **more: gputop(line, *flags, **more)


def on(part, fault, times=10**6):
    left = iter(range(times))
    return lambda path: fault if part in path and next(left, None) is not None else None


def test_a_lasting_fault_gives_exit_3_or_a_partial_answer_with_the_cause(behind):
    kube, metrics, run = behind
    for name, (fault, cause) in LASTING.items():
        limit = f"--request-timeout {'2s' if name in ('stall', 'drip') else '30s'}"
        kube.choose, metrics.choose = on("/pods", fault), on("never", None)
        result = run(f"job {limit}", code=3)
        assert cause in result.err and len(result.err.splitlines()) == 1 and not result.out, name
        kube.choose, metrics.choose = on("/pytorchjobs", fault), on("timestamp", fault)
        result = run(f"job -o json {limit}")
        assert pick(result.items[0], "allocatedGpus", "dutyCyclePercent") == (2, None), name
        assert result.json["complete"] is False and result.err.count(cause) == 2, name


def test_a_passing_fault_is_retried(behind):
    kube, metrics, run = behind
    for fault in (faults.reset, faults.status(429, Retry_After="1"), faults.status(500)):
        kube.choose, metrics.choose = on("/pods", fault, 1), on("/query", fault, 2)
        result = run("job -o json")
        assert (result.items[0]["dutyCyclePercent"], result.warnings) == (42, [])


def test_an_expired_continue_token_starts_the_list_again(behind):
    kube, _, run = behind
    first_page = faults.rewritten(lambda page: page.update(items=page["items"][:1], metadata={"continue": "old"}))
    kube.choose = lambda path: (
        faults.status(410) if "continue=" in path else first_page if "/pods?limit" in path else None
    )
    assert run("job -o json").json["totals"]["allocatedGpus"] == 3


def test_a_redirect_is_not_followed_and_the_clusters_token_stays_with_the_api_server(behind, cleanup):
    kube, metrics, run = behind
    visits = []
    elsewhere = faults.status(
        302, Location=f"http://127.0.0.1:{serve_pages(lambda path: visits.append(path) or '', cleanup)}/"
    )
    metrics.choose = on("/query", elsewhere)
    assert "redirect" in run("check", code=3).err
    kube.choose = on("/pods", elsewhere)
    result = run("job", code=3)
    assert "redirect" in result.err and visits == []
    assert "admin-token" in json.dumps(kube.requests) and "admin-token" not in json.dumps(metrics.requests)


def test_one_malformed_object_or_series_costs_a_warning(behind):
    def spoil_pod(page):
        next(item for item in page["items"] if item["metadata"]["name"] == "other")["spec"]["containers"] = 7

    def add_series(reply):
        reply["data"]["result"] += [{"metric": {"UUID": 5}, "value": [1, "2"]}, {"metric": {}, "value": "x"}]

    kube, metrics, run = behind
    kube.choose, metrics.choose = on("/pods", faults.rewritten(spoil_pod)), on("/query?", faults.rewritten(add_series))
    result = run("job -o json")
    assert [pick(job, "name", "dutyCyclePercent") for job in result.items] == [("train", 42)]
    assert result.warnings == ["malformed", "metrics-partial"]


def test_a_tenant_header_and_a_token_reach_prometheus(behind):
    _, metrics, run = behind
    result = run("job -o json --prometheus-header 'X-Scope-OrgID: ml' --prometheus-token-command 'echo s3cret' -v 2")
    assert result.items[0]["dutyCyclePercent"] == 42
    assert {pick(request, "X-Scope-OrgID", "Authorization") for request in metrics.requests} == {
        ("ml", "Bearer s3cret")
    }
    assert "s3cret" not in result.err and "admin-token" not in result.err


def test_a_namespaces_check_does_not_pass_when_the_nodes_fail_to_list(behind):
    kube, _, run = behind
    kube.choose = on("/nodes", faults.status(500))
    assert "cannot list nodes" in run("check", code=3).err
