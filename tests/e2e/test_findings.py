"""Faults beside their healthy look-alikes, with history in a real store."""

import pytest

from kubectl_gputop.demo import objects
from lab.series import Line
from tests.support import (
    DAY,
    ENGINE,
    HOUR,
    MIB,
    MINUTE,
    PREFIX,
    XID,
    ago,
    custom,
    gpu,
    gpus,
    labels_of,
    node,
    pick,
    pod,
    pytorch,
    seconds_since,
    until,
    waiting,
)

ROWS = PREFIX + "UNCORRECTABLE_REMAPPED_ROWS"


def between(older, newer, inside, outside):
    return lambda ago: inside if newer <= ago <= older else outside


def by_job(result):
    return {
        name: [finding["id"] for finding in job["findings"]] for name, job in result.named.items() if job["findings"]
    }


def by_node(result):
    return sorted(pick(finding, "node", "id", "severity") for finding in result.items)


def with_roles(kind, name, roles):
    """A job with one GPU for each of these roles, on node n1."""
    job = custom("kubeflow.org/v2beta1" if kind == "MPIJob" else "kubeflow.org/v1", kind, f"a/{name}")
    labels = [objects.replica_labels(role, 0) for role in roles]
    return [job, *(pod(f"a/{name}-{n}", 1, name, owner=job, labels=pod_labels) for n, pod_labels in enumerate(labels))]


def test_idle_jobs_and_their_look_alikes(api, store, gputop):
    cases = {
        "idle": gpus("a/idle", 2, "idle", duty=until(50 * MINUTE, 90, 0)),
        "blank-value": gpu("a/blank-value", host="blank-value", duty=between(300, 300, 808334905, 0)),
        "half": gpus("a/half", 1, "half", duty=0) + gpus("a/half", 1, "half", first=1),
        "stuck-engine": gpu("a/stuck-engine", host="stuck-engine", duty=100, power=600, extra={ENGINE: 0}),
        "paused": gpu("a/paused", host="paused", duty=until(3 * MINUTE, 95, 0)),
        "bursts": gpu("a/bursts", host="bursts", duty=lambda ago: 80 if 120 < ago % 300 <= 180 else 0),
        "gap": gpu("a/gap", host="gap", duty=between(25 * MINUTE, 5 * MINUTE, None, 0)),
    }
    api.create(*(pod(f"a/{name}", 2 if name in ("idle", "half") else 1, name) for name in cases))
    api.create(pod("a/young", 1, "young", age=5 * MINUTE), objects.finish(pod("a/finished", 1, "done"), ago(60)))
    api.create(*with_roles("TFJob", "tf", ["ps", "worker"]), *with_roles("MPIJob", "mpi", ["launcher", "worker"]))
    api.create(node("sliced", 4, labels={"nvidia.com/gpu.replicas": "4"}))
    api.create(pod("a/slot-0", 1, "sliced"), pod("a/slot-1", 1, "sliced"), pod("a/heir", 1, "heir", age=10 * MINUTE))
    lines = [line for series in cases.values() for line in series]
    lines += gpu("a/young", host="young", duty=0) + gpu("a/finished", host="done", duty=0)
    lines += gpu("a/slot-0", host="sliced", duty=70)
    lines += gpu("a/heir", host="heir", duty=until(10 * MINUTE, None, 0))
    lines += gpu("a/previous", host="heir", duty=until(10 * MINUTE, 0, None), used=None, free=None, power=None)
    for name in ("tf", "mpi"):
        lines += gpu(f"a/{name}-0", 0, name, duty=0) + gpu(f"a/{name}-1", 1, name)
    store.publish(lines, history=2.5 * HOUR)

    assert by_job(gputop.json("-n a")) == {
        "idle": ["job-idle"],
        "blank-value": ["job-idle"],
        "half": ["job-partly-idle"],
        "bursts": ["job-underused"],
    }
    notes = gputop("-n a").out
    assert "idle >2h" in notes and "1 of 2 GPUs idle" in notes
    result = gputop.json("idle -n a")
    assert list(result.named)[-1] == "idle"
    idle = result.named["idle"]
    assert idle["idleSeconds"] == pytest.approx(50 * MINUTE, abs=150)
    assert idle["idleGpuHours"] == pytest.approx(100 / 60, abs=0.1)
    assert pick(idle, "idleGpus", "idleAtLeast", "idleMemoryUsedBytes") == (2, False, 120000 * MIB)
    assert result.named["blank-value"]["idleSeconds"] == pytest.approx(2.5 * HOUR, abs=660)
    assert result.named["blank-value"]["idleAtLeast"]
    assert [job["name"] for job in result.json["unknown"]] == ["gap", "slot-1"]
    assert "too few samples" in gputop("check gap -n a --only job-idle", code=3).out
    assert set(gputop.json("idle -n a --for 1h").named) == {"blank-value", "half"}
    assert {"paused", "young", "heir"} <= set(gputop.json("idle -n a --for 2m").named)


def test_idleness_is_traced_back_for_days(api, prometheus, gputop):
    api.create(pod("a/old", 1, age=20 * DAY), pod("a/never", 1, age=30 * HOUR), pod("a/back", 1, age=20 * DAY))
    lines = gpu("a/old", duty=until(3 * DAY, 80, 0), used=None, free=None, power=None, temp=None)
    lines += gpu("a/never", 1, duty=0, used=None, free=None, power=None, temp=None)
    lines += gpu("a/back", 2, duty=between(HOUR, 5 * MINUTE, 90, 0), used=None, free=None, power=None, temp=None)
    prometheus.publish(lines, history=4 * DAY, step=60)
    found = gputop.json("idle -n a --for 1d").named
    assert set(found) == {"old", "never"}
    assert found["old"]["idleSeconds"] == pytest.approx(3 * DAY, abs=31 * MINUTE)
    assert found["never"]["idleSeconds"] == pytest.approx(30 * HOUR, abs=60)
    assert not found["old"]["idleAtLeast"] and not found["never"]["idleAtLeast"]


def test_hung_jobs_stragglers_and_their_look_alikes(api, store, gputop):
    def all_but_one(name, duty):
        return gpus(f"a/{name}", 7, name, duty=100) + gpu(f"a/{name}", 7, name, duty=duty)

    cases = {
        "hung": gpus("a/hung", 8, "hung", duty=100, power=until(20 * MINUTE, 600, 100)),
        "overnight": gpus("a/overnight", 8, "overnight", duty=100, power=until(3 * HOUR, 600, 100)),
        "frugal": gpus("a/frugal", 8, "frugal", duty=100, power=100),
        "saving": gpus("a/saving", 8, "saving", duty=100, power=until(3 * MINUTE, 600, 100)),
        "evaluating": gpus("a/evaluating", 8, "evaluating", duty=100, power=until(20 * MINUTE, 600, 290)),
        "straggler": all_but_one("straggler", until(12 * MINUTE, 100, 0)),
        "rank-saves": all_but_one("rank-saves", until(4 * MINUTE, 100, 0)),
        "uneven": all_but_one("uneven", 80),
    }
    api.create(*(pod(f"a/{name}", 8, name) for name in cases), pod("a/reborn", 8, "reborn", age=18 * MINUTE))
    lines = gpus("a/reborn", 8, "reborn", duty=100, power=until(20 * MINUTE, 600, 100))
    api.create(pod("a/early", 1, "early", age=100 * MINUTE))
    lines += gpu("a/early", host="early", duty=100, power=until(88 * MINUTE, 600, 100))
    wanted = [line for series in (*cases.values(), lines) for line in series if line.metric.endswith(("UTIL", "USAGE"))]
    store.publish(wanted, history=4 * HOUR, step=60)

    result = gputop.json("-n a")
    assert by_job(result) == {"straggler": ["job-straggler"]} | {
        name: ["job-hung"] for name in ("hung", "overnight", "early")
    }
    hang, long_hang, lag = (result.named[name]["findings"][0] for name in ("hung", "overnight", "straggler"))
    assert seconds_since(hang["since"]) == pytest.approx(20 * MINUTE, abs=90)
    assert seconds_since(long_hang["since"]) == pytest.approx(3 * HOUR, abs=11 * MINUTE)
    assert pick(hang["evidence"], "powerWatts", "earlierPowerWatts", "stuckGpus") == (100, 600, 8)
    assert "probably hung" in gputop("job hung -n a").out.splitlines()[-3]
    assert pick(lag, "pod", "node", "uuid") == ("straggler", "straggler", "GPU-straggler-7")


def test_faults_of_cards_and_their_look_alikes(api, store, gputop):
    def xid(host, value, code, holder=None):
        return [Line(XID, labels_of(holder or f"a/{host}", 0, host, err_code=str(code)), value)]

    extras = {
        "app": xid("app", 31, 31),
        "fresh": xid("fresh", until(300, 0, None), 0) + xid("fresh", until(300, None, 79), 79),
        "heir": xid("heir", until(600, 79, None), 79, "a/gone") + xid("heir", until(600, None, 79), 79),
        "masked": xid("masked", between(900, 600, 48, None), 48) + xid("masked", until(590, None, 45), 45),
        "mended": xid("mended", until(1200, 79, None), 79) + xid("mended", until(1200, None, 0), 0),
        "remap": [Line(PREFIX + "ROW_REMAP_FAILURE", labels_of("a/remap", 0, "remap"), 1)],
        "new-rows": [Line(ROWS, labels_of("a/new-rows", 0, "new-rows"), until(600, 1, 3))],
        "old-rows": [Line(ROWS, labels_of("a/old-rows", 0, "old-rows"), 4)],
        "hot": [],
        "warm": [],
    }
    temperatures = {"hot": until(7 * MINUTE, 70, 90), "warm": until(2 * MINUTE, 70, 90)}
    api.create(*(node(name, 1) for name in extras), *(pod(f"a/{name}", 1, name) for name in extras))
    lines = [line for name in extras for line in gpu(f"a/{name}", 0, name, temp=temperatures.get(name, 60))]
    store.publish(lines + [line for series in extras.values() for line in series], history=2.5 * HOUR, step=60)

    for scope in ("-A", "-n a"):
        result = gputop.json(f"check {scope}", code=1)
        assert by_node(result) == [
            ("app", "gpu-xid", "info"),
            ("fresh", "gpu-xid", "error"),
            ("heir", "gpu-xid", "warning"),
            ("hot", "gpu-hot", "warning"),
            ("masked", "gpu-xid", "error"),
            ("masked", "gpu-xid", "info"),
            ("new-rows", "gpu-memory-error", "error"),
            ("remap", "gpu-memory-error", "error"),
        ]
    fresh = next(finding for finding in result.items if finding["node"] == "fresh")
    assert fresh["jobs"] == [{"namespace": "a", "name": "fresh", "kind": "Pod"}]
    assert seconds_since(fresh["since"]) == pytest.approx(300, abs=100)
    assert [gputop(f"check {name} -n a", code=None).code for name in ("app", "heir", "fresh")] == [0, 0, 1]


def test_faults_of_nodes_and_their_look_alikes(api, prometheus, gputop):
    def broken(name, ready="True", allocatable=2, **more):
        manifest = node(name, 2, **more)
        manifest["status"]["allocatable"][objects.GPU] = str(allocatable)
        manifest["status"]["conditions"][0]["status"] = ready
        return manifest

    exempt = broken("exempt", allocatable=1)
    exempt["metadata"]["annotations"] = {"gputop/ignore": "gpu-missing"}
    leaving = [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]
    api.create(
        broken("card-unhealthy", allocatable=1),
        *(node(name, 2) for name in ("card-silent", "dark", "squatted", "just-freed")),
        broken("down", "Unknown"),
        broken("booting", "False", age=4 * MINUTE),
        broken("in-repair", allocatable=1, unschedulable=True),
        broken("leaving", "False", taints=leaving),
        exempt,
        node("sliced", 8, labels={"nvidia.com/gpu.replicas": "4"}),
        pod("a/train", 2, "card-silent"),
    )
    quiet = {"duty": 0, "used": 0}
    whole = ("card-unhealthy", "down", "in-repair", "leaving", "exempt", "sliced")
    lines = [line for name in whole for line in gpus(None, 2, name, **quiet)] + gpu("a/train", 0, "card-silent")
    lines += gpu(None, 0, "squatted") + gpu(None, 1, "squatted", **quiet) + gpus("a/deleted", 2, "just-freed")
    prometheus.publish(lines)

    assert by_node(gputop.json("check -A", code=1)) == [
        ("booting", "metrics-missing", "info"),
        ("booting", "node-not-ready", "info"),
        ("card-silent", "gpu-missing", "error"),
        ("card-unhealthy", "gpu-missing", "error"),
        ("dark", "metrics-missing", "unknown"),
        ("down", "node-not-ready", "error"),
        ("exempt", "gpu-missing", "info"),
        ("in-repair", "gpu-missing", "info"),
        ("leaving", "node-not-ready", "info"),
        ("squatted", "gpu-unclaimed", "warning"),
    ]
    assert by_node(gputop.json("check -n a", code=1)) == [("card-silent", "gpu-missing", "error")]
    only = "check -A --node-selector kubernetes.io/hostname"
    assert "ignored by the annotation on node exempt" in gputop(f"{only}=exempt").out
    assert [gputop(f"{only}={name}", code=None).code for name in ("booting", "dark", "squatted")] == [0, 3, 0]
    gputop(f"{only}=squatted --fail-on warning", code=1)
    gputop(f"{only}=squatted --min-gpus 3", code=1)


def test_findings_that_need_no_samples(api, gputop):
    done = pytorch("a/done", 2, ["n1"])
    done[0]["status"] = {"conditions": [objects.condition("Succeeded", ago(HOUR))]}
    api.create(
        *done,
        waiting(pod("a/crashing", 1), "CrashLoopBackOff", "Running"),
        *pytorch("a/partial", 8, ["n1", None], why="Insufficient nvidia.com/gpu"),
        pod("a/pending", 1, None, unschedulable="no room"),
        pod("a/just-submitted", 1, None, age=MINUTE),
        objects.batch_job("a/held", 1, ago(DAY), {"suspend": True}),
        pod("a/excused", 1, None, annotations={"gputop/ignore": "job-idle, job-pending"}),
    )
    result = gputop.json("check -n a --source none --skip metrics-missing")
    assert {finding["jobs"][0]["name"]: pick(finding, "id", "severity") for finding in result.items} == {
        "crashing": ("job-crash-loop", "warning"),
        "done": ("job-finished-holding", "warning"),
        "partial": ("job-partial", "warning"),
        "pending": ("job-pending", "warning"),
        "held": ("job-pending", "info"),
        "excused": ("job-pending", "info"),
    }
    assert any("Insufficient nvidia.com/gpu" in finding["message"] for finding in result.items)


def test_since_sums_up_a_period_also_of_a_finished_job(api, store, gputop):
    api.create(pod("a/long", 2), objects.finish(pod("a/done", 1, "n2", age=90 * MINUTE), ago(HOUR)))
    tensor = {"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": 0.25}
    lines = gpu("a/long", 0, duty=until(HOUR, 100, 0), used=between(1900, 1800, 70000, 100), extra=tensor)
    lines += gpu("a/long", 1, duty=until(HOUR, None, 50), used=200)
    lines += gpu("a/done", 0, "n2", duty=between(90 * MINUTE, HOUR, 80, 0), used=between(90 * MINUTE, HOUR, 500, 900))
    store.publish(lines, history=3 * HOUR)

    job = gputop.json("job long -n a --since 2h").items[0]
    assert job["history"] == job["instances"][0]["history"]
    assert pick(job["history"], "meanDutyCyclePercent", "coveragePercent") == pytest.approx((50, 75), abs=1.5)
    assert pick(job["history"], "gpuHours", "peakMemoryUsedBytes", "meanTensorActivePercent") == (4, 70000 * MIB, 25)
    done = gputop.json("job done -n a --since 2h").items[0]["history"]
    assert pick(done, "meanDutyCyclePercent", "gpuHours", "peakMemoryUsedBytes") == (80, 0.5, 500 * MIB)
    assert "DUTY 2h" in gputop("job long -n a --since 2h").out
