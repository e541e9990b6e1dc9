"""`events` on a night in which one node killed three jobs."""

import re
import shlex
import time
from dataclasses import replace

import pytest

from kubectl_gputop.demo import objects
from kubectl_gputop.demo.gpus import Gpu
from lab.histories import History, Run
from tests.support import HOUR, MINUTE, ago, node, pick, pod, seconds_since


def killed(path, hours_ago, **more):
    name = path.split("/")[1]
    times = {"start": hours_ago * HOUR + 40 * MINUTE, "end": hours_ago * HOUR}
    return Run(
        path=f"{path}-master-0", controller=("PyTorchJob", name), outcome="Failed", **times | {"node": "bad"} | more
    )


def night(*more):
    runs = [killed("a/one", 9), killed("b/two", 7), killed("c/three", 5), *more]
    runs += [Run(path="a/fine-x7k2p", controller=("Job", "fine"), start=8 * HOUR, end=6 * HOUR, outcome="Succeeded")]
    xids = {9 * HOUR + 60: 79, 8 * HOUR + 30 * MINUTE: 0, 7 * HOUR + 60: 79, 6 * HOUR: 0, 5 * HOUR + 60: 79}
    states = {
        ("bad", "Ready"): {8 * HOUR + 50 * MINUTE: 0, 8 * HOUR + 30 * MINUTE: 1},
        ("bad", "cordoned"): {4 * HOUR: 1},
        ("bad", "AcceleratedHardwareReady"): {3 * HOUR: 0},
        ("n1", "CWActive"): {3 * HOUR: 1},
    }
    cards = {"bad": 2, "n1": 2}
    return History(
        end=int(time.time()), seconds=26 * HOUR, runs=runs, cards=cards, xids={("bad", 0): xids}, states=states
    )


def lines(result):
    return [(round(seconds_since(item["time"]) / HOUR, 1), item["type"], item["job"]) for item in result.items]


@pytest.mark.parametrize("victoria", [False, True])
def test_from_dead_jobs_to_the_node_and_a_ticket_in_two_commands(api, remember, gputop, victoria):
    api.create(node("bad", 2), node("n1", 2))
    remember(night().series(), victoria)
    ranking = gputop("events -A --by node")
    assert ranking.rows[1][:5] == ["bad", "8", "3", "3", "20m"] and "n1" not in ranking.out and not ranking.err
    ticket = gputop(shlex.join(shlex.split(ranking.out.splitlines()[-1])[3:])).out
    for fact in (Gpu("bad", 0).uuid, "XID 79", "580.82.07", "H100", "cluster ", "b/two"):
        assert fact in ticket.replace("\\", "")

    result = gputop.json("events -A")
    assert result.json["complete"] and lines(result) == [
        (9.7, "job-started", "one"),
        (9.0, "xid", "one"),
        (9.0, "job-failed", "one"),
        (8.8, "node-not-ready", None),
        (8.5, "node-ready", None),
        (8.0, "job-started", "fine"),
        (7.7, "job-started", "two"),
        (7.0, "xid", "two"),
        (7.0, "job-failed", "two"),
        (6.0, "job-succeeded", "fine"),
        (5.7, "job-started", "three"),
        (5.0, "xid", "three"),
        (5.0, "job-failed", "three"),
        (4.0, "node-cordoned", None),
        (3.0, "node-unhealthy", None),
    ]
    assert {item["job"] for item in gputop.json("events -n b").items} == {"two"}
    assert [item["job"] for item in gputop.json("events --node n1").items] == ["fine", "fine"]
    assert [item["type"] for item in gputop.json("events -A --since 210m").items] == ["node-unhealthy"]


def test_a_job_of_500_pods_is_one_line_and_so_is_a_crash_loop(remember, gputop):
    past = night()
    common = {"controller": ("PyTorchJob", "big"), "end": HOUR, "is_named": False}
    runs = [Run(path=f"d/big-worker-{n}", start=2 * HOUR - n // 5, node=f"w{n // 8}", **common) for n in range(500)]
    past.runs = [*past.runs, *runs]
    counts = {2 * HOUR: 0} | {90 * MINUTE - 240 * n: n + 1 for n in range(4)}
    restarts = past.gauge("kube_pod_container_status_restarts_total", runs[7].identity, counts, HOUR)
    remember([*past.series(), *restarts])
    started, restarted = gputop.json("events -n d").items
    assert pick(started, "type", "text") == ("job-started", "500 pods with 500 GPUs on 63 nodes")
    assert pick(restarted, "type", "pod") == ("job-restarted", "big-worker-7") and "4 times" in restarted["text"]


def test_a_named_job_also_has_its_idle_and_hung_times(remember, gputop):
    hung = Run(path="d/hung", start=4 * HOUR, end=HOUR, gpus=[1], spins_from=2 * HOUR)
    idle = Run(path="d/idle", start=4 * HOUR, end=HOUR, duty=0)
    remember(night(hung, idle).series())
    assert lines(gputop.json("events --for hung -n d")) == [(4, "job-started", "hung"), (2, "job-hung", "hung")]
    assert re.search("idle for (3h|2h59m)", gputop("events --for idle -n d").out)
    assert "nothing" in gputop("events --for nothing -n d", code=1).err


def test_without_kube_state_metrics_it_says_what_is_missing(remember, gputop):
    remember(night().exporter_series())
    result = gputop.json("events -A")
    assert {item["type"] for item in result.items} == {"job-started", "xid"}
    assert not result.json["complete"] and "kube-state-metrics" in result.err
    assert pick(gputop.json("events -A --by node").items[0], "name", "xids", "downSeconds") == ("bad", 3, None)


def test_without_prometheus_the_objects_tell(api, gputop):
    down = node("n1")
    down["status"]["conditions"] = [objects.condition("Ready", ago(2 * HOUR + 300), "Unknown")]
    api.create(down, objects.finish(pod("a/lost", 1, age=3 * HOUR), ago(2 * HOUR), exit_code=1))
    result = gputop.json("events -A")
    assert lines(result) == [(3, "job-started", "lost"), (2.1, "node-not-ready", None), (2, "job-failed", "lost")]
    assert not result.json["complete"] and "deleted jobs" in result.err


@pytest.mark.parametrize("period", ["--from 2024-02-02 --to 2024-02-01", "--since 401d"])
def test_a_reversed_or_overlong_period_is_refused(gputop, period):
    assert gputop(f"events -A {period}", code=2).out == ""


def test_a_gap_of_kube_state_metrics_alone_is_named(remember, gputop):
    past = night()
    remember([*past.exporter_series(), *replace(past, holes=[(12 * HOUR, 10 * HOUR)]).kube_state_series()])
    result = gputop.json("events -A --by node")
    assert not result.json["complete"] and "without kube-state-metrics" in result.err


def test_retries_and_jobs_that_outlast_the_period(remember, gputop):
    def run(name, start, end, outcome):
        job = "Job", name.partition("-")[0]
        return Run(path=f"d/{name}", start=start * HOUR, end=end * HOUR, outcome=outcome, controller=job)

    runs = [run("retry-a", 5, 4, "Failed"), run("retry-b", 4, 3, "Succeeded")]
    past = night(*runs, run("sweep-a", 5, 4, "Succeeded"), run("sweep-b", 5, 2, "Failed"))
    remember(past.kube_state_series())
    retried = gputop.json("events -n d --for retry")
    assert [item["type"] for item in retried.items] == ["job-started", "job-restarted", "job-succeeded"]
    assert retried.warnings == ["metric-absent"] and "XIDs are unknown" in retried.err
    cut_off = gputop.json(f"events -n d --for sweep --since 3h --to {objects.stamp(ago(4 * HOUR - 600))}")
    assert [item["type"] for item in cut_off.items] == ["job-started"]


def test_only_unplanned_outages_of_gpu_nodes_count_and_in_any_scope(remember, gputop):
    past = night(Run(path="d/lost", start=12 * HOUR, end=11 * HOUR, outcome="Failed"))
    past.states |= {
        ("n1", "Ready"): {11 * HOUR + 300: 0, 9 * HOUR + 300: 1},
        ("bad", "Ready"): {2 * HOUR: 0},
        ("cpu", "Ready"): {2 * HOUR: 0},
    }
    booting = {"node": "n1", "condition": "NetworkUnavailable", "status": "true"}
    remember([*past.kube_state_series(), *past.gauge("kube_node_status_condition", booting, {HOUR: 1, HOUR - 120: 0})])
    rows = gputop.json("events -A --by node").named
    assert rows.keys() == {"n1", "bad"} and pick(rows["bad"], "downSeconds", "xids") == (0, None)
    assert pick(rows["n1"], "incidents", "downSeconds") == (2, 2 * HOUR)
    assert gputop.json("events -n d --by node").named["n1"] == rows["n1"]


def test_why_ties_a_deleted_jobs_failure_to_the_fault_before_it(api, remember, gputop):
    api.create(node("bad", 2), node("n1", 2))
    remember(night(killed("a/other", 2, node="n1")).series())
    [item] = gputop.json("why one -n a").items
    assert pick(item, "cause", "node") == ("hardware", "bad") and "XID 79" in item["summary"]
    assert "XID 79" in gputop(item["nextSteps"][0].removeprefix("kubectl gputop ")).out
    assert pick(gputop.json("why other -n a", code=3).items[0], "cause", "node") == ("unknown", None)


def test_a_pod_that_has_just_started_is_not_its_own_predecessor(api, remember, gputop):
    api.create(node("n1", 2), pod("a/young", 1, age=60))
    runs = [Run(path="a/young", start=70)]
    remember(History(end=int(time.time()), seconds=HOUR, runs=runs, step=15).exporter_series())
    assert [item["text"] for item in gputop.json("events -A --since 1h").items if item["job"]] == ["1 pod with 1 GPU"]
