"""Slow scrapes, and clocks that disagree."""

import csv
import time
from email.utils import formatdate

import pytest
import urllib3

from lab.control_plane import TOKENS
from lab.faults import Handler
from lab.monitoring import PageServer, serve_pages
from lab.processes import serve
from lab.remote_write import TimeSeries
from tests.support import FREE, HOUR, MIB, MINUTE, TEMP, USED, UTIL, XID, ago, labels_of, node, pick, pod, seconds_since


def scraped(holder, host, ages, xid=lambda age: 0):
    """One GPU's series, with a sample at each of these ages in seconds."""
    now, ages = time.time(), sorted(ages, reverse=True)
    labels = labels_of(holder, host=host, instance=f"{host}:9400")
    constants = {UTIL: 77, USED: 1000, FREE: 3000, TEMP: 60}
    values = {metric: [value] * len(ages) for metric, value in constants.items()} | {XID: list(map(xid, ages))}
    times = [now - age for age in ages]
    return [
        TimeSeries(metric=metric, labels=labels, samples=list(zip(times, series, strict=True)))
        for metric, series in values.items()
    ]


def duties(result):
    return {name: job["dutyCyclePercent"] for name, job in result.named.items()}


def steps(result):
    return {step["step"]: step for step in result.items}


def test_a_sample_counts_for_twice_the_interval_of_its_own_exporter(api, store, gputop):
    scrapes = {
        "fast": range(5, HOUR, 15),
        "slow": range(170, HOUR, 180),
        "slowest": range(310, HOUR, 300),
        "stopped": range(200, HOUR, 30),
        "gap": [130, *range(370, HOUR, 30)],
        "young": [200],
        "dead": range(400, HOUR, 180),
    }
    api.create(*(pod(f"{name}/{name}", 1, name) for name in scrapes))
    store.write(series for name, ages in scrapes.items() for series in scraped(f"{name}/{name}", name, ages))
    result = gputop.json("-A")
    assert duties(result) == dict.fromkeys(scrapes) | {"fast": 77, "slow": 77, "slowest": 77}
    assert result.warnings == ["metrics-stale"]
    result = gputop.json("-n slowest")
    assert (pick(result.items[0], "dutyCyclePercent", "memoryTotalBytes"), result.warnings) == ((77, 4000 * MIB), [])


def test_a_cluster_whose_samples_are_all_past_the_lookback_is_found_and_healthy(api, prometheus, gputop):
    hosts = [f"n{number}" for number in range(51)]
    api.create(*(node(host, 1) for host in hosts), pod("a/train", 1, "n0"))
    holders = {"n0": "a/train"}
    prometheus.write(series for host in hosts for series in scraped(holders.get(host), host, range(310, HOUR, 300)))
    report = steps(gputop.json("doctor -A"))
    assert report["nodes covered"]["detail"] == "51 of 51 GPU nodes have samples"
    assert report["sample age"]["detail"] == "the oldest is 5m old, and its exporter is scraped every 5m"


def test_a_new_pod_waits_for_a_slow_scrape_and_not_for_a_fast_one(api, prometheus, gputop):
    api.create(pod("a/slow", 1, "n1", age=200), pod("a/fast", 1, "n2", age=200), pod("a/old", 1, "n3"))
    prometheus.write(scraped(None, "n1", range(240, HOUR, 300)) + scraped(None, "n2", range(5, HOUR, 30)))
    prometheus.write(scraped("a/old", "n3", range(5, HOUR, 30)))
    assert gputop.json("job slow -n a").warnings == []
    api.delete("/api/v1/namespaces/a/pods/slow")
    prometheus.clear()
    prometheus.write(scraped(None, "n2", range(5, HOUR, 30)) + scraped("a/old", "n3", range(5, HOUR, 30)))
    assert gputop.json("job fast -n a").warnings == ["no-pod-labels"]


def test_a_healthy_cluster_is_not_asked_for_its_interval(api, prometheus, gputop, cleanup):
    paths = []
    port = serve_pages(lambda path: paths.append(path) or prometheus.call(path), cleanup)
    api.create(pod("a/train", 1), pod("a/starting", 1, "n2", age=5))
    prometheus.write(scraped("a/train", "n1", range(5, HOUR, 60)))
    assert duties(gputop.json(f"-A --prometheus-url http://127.0.0.1:{port}")) == {"train": 77, "starting": None}
    assert not any("topk" in path for path in paths)


@pytest.fixture
def api_server_ahead_by(plane, cleanup):
    """Returns the address of the API server with another clock. As in reality, proxied replies keep their own date."""
    pool = urllib3.PoolManager(ca_certs=str(plane.authority.certificate), maxsize=16)

    def start(seconds):
        class Forwarder(Handler):
            def date_time_string(self, timestamp=None):
                return formatdate(time.time() + (0 if "/proxy/" in self.path else seconds), usegmt=True)

            def forward(self):
                headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
                headers["Authorization"] = f"Bearer {TOKENS['admin']}"
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
                real = pool.request(self.command, plane.url + self.path, body=body, headers=headers)
                self.reply(real.status, real.data)

            do_GET = do_POST = forward

        return f"http://127.0.0.1:{serve(PageServer(('127.0.0.1', 0), Forwarder), cleanup).server_port}"

    return start


def test_a_new_xid_is_found_when_the_api_server_is_behind(api, store, gputop, api_server_ahead_by):
    api.create(node(gpus=1), pod("a/train", 1))
    store.write(scraped("a/train", "n1", range(5, 3 * HOUR, 30), xid=lambda age: 79 if age < 3 * MINUTE else 0))
    server = api_server_ahead_by(-5 * MINUTE)
    for route in ("", f"--prometheus-url {store.url}"):
        result = gputop.json(f"check -A --only gpu-xid --server {server} {route}", code=1)
        assert seconds_since(result.items[0]["since"]) == pytest.approx(8 * MINUTE, abs=100)


def test_samples_are_fresh_when_the_api_server_is_ahead(api, prometheus, gputop, api_server_ahead_by):
    api.create(node(gpus=1), pod("a/train", 1))
    prometheus.write(scraped("a/train", "n1", range(5, 3 * HOUR, 30)))
    server = api_server_ahead_by(3 * MINUTE)
    for route in ("", f"--prometheus-url {prometheus.url}"):
        result = gputop.json(f"check -A --server {server} {route}")
        assert result.json["complete"] and result.json["metrics"]["sampleAgeSeconds"] < 100
    assert "about 3m behind the API server's" in steps(gputop.json(f"doctor -A --server {server}"))["clocks"]["detail"]


@pytest.mark.parametrize("error", [-HOUR, HOUR])
def test_this_machines_clock_does_not_matter(api, prometheus, gputop, tmp_path, error):
    (tmp_path / "sitecustomize.py").write_text(f"import time\nreal = time.time\ntime.time = lambda: real() + {error}\n")
    api.create(node(gpus=1), pod("a/train", 1))
    sampled_at = ago(5)
    prometheus.write(scraped("a/train", "n1", range(5, HOUR, 30)))
    for route in ("", f"--prometheus-url {prometheus.url}"):
        result = gputop.json(f"device --log {tmp_path / 'log'} {route}", PYTHONPATH=tmp_path)
        assert (result.items[0]["dutyCyclePercent"], result.warnings) == (77, [])
    (logged,) = {row["time"] for row in csv.DictReader((tmp_path / "log").open())}
    assert ago(seconds_since(logged)) == pytest.approx(sampled_at, abs=5)
