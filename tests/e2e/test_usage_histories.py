"""Ordinary histories that are easy to add up wrongly, on the real stores."""

import itertools
import os
import random
import re
import signal
import threading
import time
from dataclasses import replace
from datetime import datetime
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
import urllib3

from kubectl_gputop.demo import objects
from kubectl_gputop.demo.objects import stamp
from lab import faults
from lab.histories import History, Run
from lab.monitoring import PageServer
from lab.processes import serve
from tests.forking import forked
from tests.support import HOUR, MINUTE, node, pick, pod

END = int(time.time()) // 60 * 60 - HOUR
SLICED = {
    "nvidia.com/gpu.replicas": "4",
    "nvidia.com/gpu.count": "1",
    "nvidia.com/gpu.sharing-strategy": "time-slicing",
}


def history(*runs, hours=48, **more):
    return History(end=END, seconds=hours * HOUR, runs=runs, **more)


@pytest.fixture
def usage(gputop):
    def run(flags="-A", start=48 * HOUR, end=0):
        return gputop.json(f"usage {flags} --from {stamp(END - start)} --to {stamp(END - end)}")

    return run


def total(result, *keys):
    return pick(result.json["totals"], *keys)


def column(result, key="gpuHours"):
    return {item["name"]: item[key] for item in result.items}


def about(value, within=0.05):
    return pytest.approx(value, abs=within)


@pytest.mark.parametrize("source", ["series", "exporter_series"])
def test_a_namespace_of_very_short_pods(remember, usage, source):
    tests = (Run(path=f"ci/test{n}", start=n * HOUR + 900, end=n * HOUR + 870) for n in range(24))
    remember(getattr(history(*tests, Run(path="a/long", start=48 * HOUR, gpus=[1]), cards={"n1": 2}), source)())
    assert total(usage("-n ci"), "gpuHours") == about((0.2,), 0.01)


def test_very_short_pods_and_no_other(remember, usage):
    runs = (Run(path=f"ci/test{n}", start=n * 280 + 100, end=n * 280 + 80) for n in range(600))
    remember(history(*runs, step=20).series())
    assert total(usage(), "gpuHours") == about((3.33,))


def test_a_deleted_job_is_not_charged_to_the_owner_of_its_namesake(api, remember, usage):
    job = objects.batch_job("a/train", 1, END - 2 * HOUR, labels={"owner": "bob"})
    _, second = api.create(job, pod("a/train-b4n8r", 1, age=time.time() - END + 2 * HOUR, owner=job))
    first = Run(
        path="a/train-x7k2p", start=46 * HOUR, end=6 * HOUR, controller=("Job", "train"), labels={"owner": "al"}
    )
    later = replace(first, path="a/train-b4n8r", uid=second["metadata"]["uid"], start=2 * HOUR, end=0, labels={})
    remember(history(first, later).series())
    assert column(usage("-A --by owner")) == about({"al": 40, "bob": 2})


def test_the_owner_label_of_a_deleted_job(remember, usage):
    past = history(Run(path="a/train-x7k2p", start=9 * HOUR, end=4 * HOUR, controller=("Job", "train")))
    labels = {"namespace": "a", "job_name": "train", "label_owner": "al"}
    remember([*past.series(), *past.gauge("kube_job_labels", labels, {9 * HOUR: 1}, 4 * HOUR)])
    assert column(usage("-A --by owner")) == about({"al": 5})


@pytest.mark.parametrize("node_exists", [True, False])
def test_pods_on_a_time_sliced_card_hold_shares_in_every_scope(api, remember, usage, node_exists):
    api.create(*[node(gpus=4, labels=SLICED)] * node_exists)
    runs = (Run(path=f"{name}/p", start=44 * HOUR, end=4 * HOUR, is_named=name == "a") for name in "abcd")
    remember(history(*runs, slots={"n1": 4}).series())
    assert total(usage("-A --price 1"), "gpuHours", "shareHours", "cost") == about((0, 160, 40), 0.1)
    assert total(usage("-n b --price 1", start=10 * HOUR), "gpuHours", "shareHours", "cost") == about((0, 6, 1.5))


def test_a_hami_share_costs_its_fraction_and_an_unknown_one_has_no_cost(api, remember, usage):
    api.create(node(gpus=10))
    quarter = Run(path="a/quarter", start=8 * HOUR, requests={"nvidia_com_gpu": 1, "nvidia_com_gpucores": 25})
    unknown = Run(path="b/unknown", start=8 * HOUR, requests={"nvidia_com_gpu_shared": 1}, node="n2")
    remember(history(quarter, unknown).kube_state_series())
    result = usage("-A --price 2")
    assert column(result, "cost") == {"a": about(4), "b": None} and total(result, "cost") == (None,)


@pytest.mark.parametrize("hole", [(30 * HOUR, 20 * HOUR), (38 * HOUR, 0)])
def test_a_hole_in_the_store_is_named(remember, usage, hole):
    remember(history(Run(path="a/train", start=48 * HOUR), holes=[hole]).series())
    result = usage()
    (missing,) = result.json["missing"]
    assert [END - datetime.fromisoformat(missing[edge]).timestamp() for edge in ("from", "to")] == about(hole, 60)
    assert total(result, "gpuHours", "capacityGpuHours") == about((48 - (hole[0] - hole[1]) / HOUR,) * 2, 0.1)
    assert not result.json["complete"] and "Prometheus has no data" in result.err


def test_two_lives_of_one_name_are_not_joined_over_their_nodes_outage(remember, usage):
    lives = [Run(path="a/nb-0", start=start * HOUR, end=(start - 10) * HOUR) for start in (40, 16)]
    remember(history(*lives, outages={"n1": (30 * HOUR, 16 * HOUR)}).series())
    assert total(usage(), "gpuHours") == about((20,))


def test_an_ended_pod_holds_nothing_although_its_series_lingers(api, remember, usage):
    api.create(objects.finish(pod("a/done", 1, age=time.time() - END + 20 * HOUR), END - 15 * HOUR))
    remember(history(Run(path="a/done", start=20 * HOUR)).exporter_series())
    assert total(usage(), "gpuHours") == about((5,))


@pytest.mark.parametrize("victoria", [False, True])
def test_capacity_spinning_and_the_cost_of_waste(remember, usage, gputop, victoria):
    hung = Run(path="a/hung", start=10 * HOUR, end=4 * HOUR, gpus=[0, 1], spins_from=6 * HOUR)
    checkpoint = Run(path="a/saves", start=10 * HOUR, end=4 * HOUR, gpus=[2], spins_from=4 * HOUR + 8 * MINUTE)
    idle = Run(path="b/idle", start=3 * HOUR, gpus=[3], duty=0)
    remember(history(hung, checkpoint, idle, cards={"n1": 4, "n2": 4}).series(), victoria)
    result = usage("-A --by job --price 2")
    assert column(result, "spinningGpuHours") == about({"hung": 4, "saves": 0, "idle": 0})
    assert total(result, "capacityGpuHours", "gpuHours", "wasteCost") == about((384, 21, 14), 0.15)
    assert total(usage("-n a"), "capacityGpuHours") == (None,)


def test_azures_letter_case_and_the_jobs_that_no_series_links(remember, usage):
    controllers = {
        "serve-7d9c5bd4f6-x7k2p": ("replicaset", "serve-7d9c5bd4f6"),
        "serve-5b8f4c7d9b-b4n8r": ("ReplicaSet", "serve-5b8f4c7d9b"),
        "tune-x7k2p-head-q7x2m": ("RayCluster", "tune-x7k2p"),
        "llm-0": ("StatefulSet", "llm"),
        "llm-0-1": ("StatefulSet", "llm-0"),
        "fit-node-0-0-q7x2m": ("Job", "fit-node-0"),
        "fit-node-1-0-b4n8r": ("Job", "fit-node-1"),
    }
    runs = (Run(path=f"a/{name}", start=HOUR, controller=controller) for name, controller in controllers.items())
    remember(history(*runs).kube_state_series())
    assert column(usage("-n a")) == about({"serve": 2, "tune": 1, "llm": 2, "fit": 2})


def gateway(cleanup, answer):
    class Handler(faults.Handler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            address = urlsplit(self.path)
            self.reply(200, answer(address.path, dict(parse_qsl(address.query or body))))

        do_POST = do_GET

    return f"http://127.0.0.1:{serve(PageServer(('127.0.0.1', 0), Handler), cleanup).server_port}"


def test_a_store_that_counts_downsampled_points_as_thanos_does(remember, usage, cleanup):
    runs = (Run(path=f"a/at{duty}", start=40 * HOUR, gpus=[n], duty=duty) for n, duty in enumerate((10, 30, 90)))
    store = remember(history(*runs, cards={"n1": 3}).series())

    def answer(path, params):
        if params.get("step") and float(params["step"]) >= 1500:
            params["query"] = re.sub(r"^(count_over_time\(.*\))$", r"ceil(\1/10)", params["query"])
        return urllib3.request("GET", f"{store.url}{path}?{urlencode(params)}").data

    result = usage(f"-n a --prometheus-url {gateway(cleanup, answer)}")
    assert column(result, "meanDutyCyclePercent") == about({"at10": 10, "at30": 30, "at90": 90})
    assert total(result, "gpuHours", "sampledGpuHours") == about((120, 120))


def test_ctrl_c_ends_it_while_prometheus_stalls(remember, gputop, cleanup):
    store, asked, released = remember(history(Run(path="a/p", start=HOUR)).series()), *(threading.Event() for _ in "ab")
    cleanup.callback(released.set)

    def answer(path, params):
        if path.endswith("query_range"):
            asked.set()
            released.wait()
        return urllib3.request("GET", f"{store.url}{path}?{urlencode(params)}").data

    command = gputop.command(f"usage -A --request-timeout 10m --prometheus-url {gateway(cleanup, answer)}")
    with forked(command, gputop.environment({}), stdout=os.devnull) as process:
        assert asked.wait(60)
        os.kill(process.pid, signal.SIGINT)
        process.join(60)
        released.set()
        assert process.exitcode in (130, -signal.SIGINT)


def random_history(seed):
    """Lanes of pods from seconds to hours long, under few names. One node shares its card among three lanes."""
    rng, runs = random.Random(seed), []
    for number, (name, gpu) in enumerate([("n1", 0), ("n1", 1), ("n1", 2), *[("shared", 0)] * 3]):
        start = 30 * HOUR + rng.randrange(HOUR)
        while start > 0:
            end = max(0, start - 30 * rng.choice([1, 1, 2, 9, rng.randrange(20, 700)]))
            path, owner = f"{rng.choice('abc')}/p{number}{rng.choice('xy')}", {"owner": rng.choice(["al", "bo"])}
            duty = rng.choice([0, 40, 95])
            runs.append(Run(path=path, start=start, end=end, node=name, gpus=[gpu], duty=duty, labels=owner))
            start = end - rng.choice([60, 600, 2 * HOUR])
    hole = rng.randrange(8 * HOUR, 25 * HOUR)
    cards = {"n1": 3, "shared": 1}
    return history(*runs, hours=30, cards=cards, slots={"shared": 3}, holes=[(hole, hole - rng.randrange(1, 5) * HOUR)])


@pytest.mark.parametrize(("seed", "victoria"), [(0, False), (1, True)])
def test_parts_add_up_to_the_whole(remember, usage, seed, victoria):
    past, keys = random_history(seed), ("gpuHours", "shareHours", "busyGpuHours", "idleGpuHours", "cost")
    remember(past.series(), victoria)
    middle = random.Random(seed).randrange(5 * HOUR, 25 * HOUR)

    def by_owner(*results):
        items = [item for result in results for item in result.items]
        return {
            (owner, key): sum(item[key] or 0 for item in items if item["name"] == owner)
            for owner, key in itertools.product(("al", "bo", None), keys)
        }

    def read(scope="-A", start=past.seconds, end=0):
        return usage(f"{scope} --by owner --price 1", start, end)

    whole = read()
    assert total(whole, *keys) == about([sum(item[key] for item in whole.items) for key in keys])
    assert by_owner(read(end=middle), read(start=middle)) == about(by_owner(whole))
    assert by_owner(*(read(f"-n {namespace}") for namespace in "abc")) == about(by_owner(whole))
    (since, until), planted = past.holes[0], dict.fromkeys(by_owner(), 0.0)
    for run in past.runs:
        start = min(run.start, past.seconds)
        hours = max(0, start - run.end - max(0, min(start, since) - max(run.end, until))) / HOUR
        parts = (0, 1, 0, 0, 1 / 3) if run.node == "shared" else (1, 0, run.duty / 100, not run.duty, 1)
        for key, part in zip(keys, parts, strict=True):
            planted[run.labels["owner"], key] += part * hours
    assert by_owner(whole) == about(planted, 0.1)
