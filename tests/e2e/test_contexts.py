"""`--contexts` on two real API servers, each with a real Prometheus."""

import json
import sys

import pytest

from lab import faults
from lab.control_plane import TOKENS, ControlPlane
from lab.monitoring import Monitoring, expose
from lab.processes import free_port
from tests.running import Gputop
from tests.support import HOUR, gpus, node, pick, pod


@pytest.fixture(scope="module")
def clusters(stack, tmp_path_factory):
    """Both have a node n1, and a job a/train on cards of the same UUIDs. It idles in the west."""
    started = {}
    for name, held, duty in (("east", 2, 90), ("west", 6, 0)):
        folder = tmp_path_factory.mktemp(name)
        plane, store = ControlPlane(folder, stack, audit=False), Monitoring(folder / "store", stack)
        expose(plane, "monitoring/prometheus-server", store.port)
        plane.api.create(node(), pod("a/train", held, labels={"owner": "al", "team": name}))
        store.publish(
            gpus("a/train", held, duty=duty) + gpus(None, 8 - held, first=held, duty=0, used=0), history=2 * HOUR
        )
        started[name] = plane, store
    yield started
    for plane, store in started.values():
        plane.apiserver.stop()
        store.server.stop()


@pytest.fixture
def gputop(clusters, tmp_path):
    """It has `configure`, which sets a context's server, user or extension."""
    configs, command = {}, Gputop(KUBECONFIG=tmp_path / "config")

    def configure(name, user=None, settings=None, **cluster):
        configs[name] = clusters[name][0].config(user or {"token": TOKENS["admin"]}, "a", name, **cluster)
        configs[name]["contexts"][0]["context"]["extensions"] = [{"name": "gputop", "extension": settings}]
        sections = {key: [config[key][0] for config in configs.values()] for key in ("clusters", "users", "contexts")}
        (tmp_path / "config").write_text(json.dumps(configs["east"] | sections))

    configure("east")
    configure("west")
    command.configure = configure
    return command


def rows(result, *keys):
    return [pick(item, *keys) for item in result.items]


def test_rows_stay_apart_and_totals_add_up(gputop):
    jobs = gputop.json("job --contexts '*st'")
    assert rows(jobs, "context", "allocatedGpus", "dutyCyclePercent") == [("west", 6, 0), ("east", 2, 90)]
    assert jobs.json["totals"]["allocatedGpus"] == 8 and jobs.json["complete"]
    assert [row[:2] for row in gputop("job --contexts east,west --sort-by duty").rows[:2]] == [
        ["CONTEXT", "NAME"],
        ["east", "train"],
    ]
    assert [
        line.rpartition(",")[2] for line in gputop("job train --contexts east,west -o csv").out.splitlines()[:4]
    ] == ["context", "east", "east", "west"]
    assert rows(gputop.json("job --contexts east,west --by owner"), "name", "jobs", "idleGpus") == [("al", 2, 6)]
    assert rows(gputop.json("job --contexts east,west --by context"), "name", "allocatedGpus") == [
        ("west", 6),
        ("east", 2),
    ]
    nodes = gputop.json("node --contexts east,west")
    assert (
        rows(nodes, "context", "freeGpus") == [("east", 6), ("west", 2)] and nodes.json["models"][0]["totalGpus"] == 16
    )
    assert len(gputop.json("device --contexts east,west").items) == 16
    assert rows(gputop.json("idle --contexts east,west"), "context", "idleGpus") == [("west", 6)]
    assert rows(gputop.json("events --contexts east,west --since 2d"), "context") == [("east",), ("west",)]
    with gputop.live("job --contexts east,west") as frames:
        assert rows(frames.until(lambda frame: frame.json["complete"]), "context") == [("west",), ("east",)]


def test_idle_gpus_are_a_lower_bound_beside_a_cluster_without_samples(gputop):
    gputop.configure("east", settings={"source": "none"})
    assert gputop("job --contexts east,west --by owner").rows[1][-1] == "6+"


def test_usage_of_the_whole(gputop):
    line = "usage -A --contexts east,west --since 1h --price 2"
    by_owner = gputop.json(f"{line} --by owner")
    assert rows(by_owner, "name", "gpuHours", "cost") == [("al", pytest.approx(8, abs=0.1), pytest.approx(16, abs=0.2))]
    assert by_owner.json["totals"]["capacityGpuHours"] == pytest.approx(16, abs=0.2)
    assert rows(gputop.json(f"{line} --by context"), "name") == rows(gputop.json(f"{line} --by job"), "context")
    assert all("clusters east, west" in gputop(f"{line} -o {output}").out for output in ("markdown", "html"))


def test_check_and_fit(gputop):
    metrics = gputop("check -A --contexts east,west --fail-on warning -o prometheus", code=1).out
    assert 'gputop_check_verdict{context="east",verdict="passed"} 1' in metrics
    assert 'gputop_finding{context="west",id="job-idle"' in metrics
    assert all("cluster east" in gputop(f"check -A -o {output}").out for output in ("markdown", "github"))
    assert "It would start now in east." in gputop("fit --gpus 4 --contexts west,east").out
    assert gputop.json("fit --gpus 7 --contexts west,east", code=1).json["fits"] is False


@pytest.mark.parametrize("trouble", ["down", "stalls", "forbidden", "login"])
def test_a_cluster_that_fails_costs_only_its_part(gputop, clusters, cleanup, trouble):
    proxy = faults.Proxy(clusters["west"][0], clusters["west"][0].url, cleanup)
    proxy.choose = lambda path: faults.stall
    settings = {
        "down": {"server": f"https://127.0.0.1:{free_port()}"},
        "stalls": {"server": proxy.url},
        "forbidden": {"user": {"token": TOKENS["bob"]}},
        "login": {"user": {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}}},
    }
    gputop.configure("west", **settings[trouble])
    flags = "--contexts east,west --request-timeout 2s"
    result = gputop.json(f"job -A {flags}")
    assert rows(result, "context") == [("east",)] and "warning: west: " in result.err
    assert result.json["contexts"] == [{"name": "east", "complete": True}, {"name": "west", "complete": False}]
    assert gputop.json(f"check -A {flags}", code=3).json["verdict"] == "unknown"
    assert gputop.json(f"fit --gpus 7 {flags}", code=3).json["fits"] is None
    assert "Checked cluster east." in gputop(f"check -A {flags} -o markdown", code=3).out


def test_two_contexts_of_one_cluster_count_once(gputop, clusters):
    gputop.configure("west", server=clusters["east"][0].url)
    result = gputop.json("job -A --contexts east,west")
    assert result.json["totals"]["allocatedGpus"] == 2 and "west is left out" in result.err


@pytest.mark.parametrize(
    "flags", ["east,north", "east,west --token t", "east,west -o name", "east,west --prometheus-header X-Key:k"]
)
def test_no_match_and_shared_credentials_are_refused(gputop, flags):
    assert gputop(f"job --contexts {flags}", code=2).out == ""


def test_logins_take_turns(gputop, tmp_path):
    reply = {"apiVersion": "client.authentication.k8s.io/v1", "status": {"token": TOKENS["admin"]}}
    busy = repr(str(tmp_path / "busy"))
    script = f"import os, time; os.mkdir({busy}); time.sleep(0.3); os.rmdir({busy}); print({json.dumps(reply)!r})"
    for name in ("east", "west"):
        gputop.configure(
            name, user={"exec": {"apiVersion": reply["apiVersion"], "command": sys.executable, "args": ["-c", script]}}
        )
    assert gputop.json("job --contexts east,west").json["complete"]


def test_a_contexts_settings_and_where_credentials_go(gputop, clusters, cleanup):
    plane, store = clusters["west"]
    proxy = faults.Proxy(plane, store.url, cleanup)
    address = {"prometheus-url": proxy.url, "prometheus-ca": str(plane.authority.certificate)}
    gputop.configure("west", settings=address | {"owner-key": "team", "prometheus-header": ["X-Key: wests"]})
    result = gputop.json("job --contexts east,west", PROMETHEUS_TOKEN="for-another-address")
    assert rows(result, "owner", "dutyCyclePercent") == [("west", 0), ("al", 90)]
    assert {(request.get("X-Key"), request.get("Authorization")) for request in proxy.requests} == {("wests", None)}
    proxy.requests.clear()
    overridden = gputop.json(
        f"job --context west --prometheus-url {proxy.url} --prometheus-ca", address["prometheus-ca"]
    )
    assert overridden.json["complete"] and {request.get("X-Key") for request in proxy.requests} == {None}
    gputop.configure("west", settings={"prometheus-uri": "x"})
    assert "prometheus-uri" in gputop("job --context west", code=2).err
