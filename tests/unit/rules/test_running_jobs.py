"""What holds a running job back, and what `why` says of it."""

import pytest

from kubectl_gputop.demo.objects import stamp
from kubectl_gputop.running.progress import progress_in_log
from kubectl_gputop.running.stacks import rank_processes
from tests.support import HOUR, MINUTE, custom, gpu, node, pick, pod, pytorch, until
from tests.unit.rules.kit import NOW, between, ids, spinning, working

GIB = 2**30
EFA = "vpc.amazonaws.com/efa"


def limited(age=HOUR, **limits):
    manifest = pod("a/train", 2, age=age)
    manifest["spec"]["containers"][0]["resources"]["limits"] |= limits
    return [manifest]


@pytest.mark.parametrize(
    ("duty", "cores", "throttled", "is_starved"),
    [(79, 6.8, 50, True), (80, 8, 99, False), (60, 6.7, 99, False), (60, 8, 49, False)],
)
def test_cpu_starved(check, duty, cores, throttled, is_starved):
    result = check(limited(cpu="8"), working("a/train", 2, duty), containers={"cpu": cores, "throttled": throttled})
    assert ids(result) == ["job-cpu-starved"] * is_starved and result.code == 0


@pytest.mark.parametrize(
    ("rss", "age", "is_growing"),
    [
        (lambda ago: 45 - 10 * ago / HOUR, HOUR, True),
        (lambda ago: 43 - 10 * ago / HOUR, HOUR, False),
        (lambda ago: 45 - 10 * ago / HOUR, 25 * MINUTE, False),
        (until(15 * MINUTE, 40, 60), HOUR, False),
        (lambda ago: 63, HOUR, False),
    ],
)
def test_memory_growing(check, rss, age, is_growing):
    containers = {"rss": lambda ago: rss(ago) * GIB}
    result = check(limited(age, memory="64Gi"), working("a/train", 2), "check train -n a", containers=containers)
    assert ids(result) == ["job-memory-growing"] * is_growing


@pytest.mark.parametrize(
    ("change", "is_slow"),
    [
        (lambda pod, node: None, True),
        (lambda pod, node: pod["spec"]["containers"][0]["resources"]["limits"].update({EFA: "4"}), False),
        (lambda pod, node: pod["spec"].update(hostNetwork=True), False),
        (lambda pod, node: pod["spec"].update(nodeName="n1"), False),
        (lambda pod, node: pod["spec"]["containers"][0].update(securityContext={"privileged": True}), False),
        (lambda pod, node: pod["metadata"]["annotations"].update({"k8s.v1.cni.cncf.io/networks": "ib"}), False),
        (lambda pod, node: node["status"]["allocatable"].update({EFA: "0"}), False),
    ],
)
def test_slow_network(over, change, is_slow):
    nodes, job = (
        [node(name, {"nvidia.com/gpu": "8", EFA: "4"}) for name in ("n1", "n2")],
        pytorch("a/t", 1, ["n1", "n2"]),
    )
    change(job[-1], nodes[-1])
    assert [finding["id"] for finding in over([*nodes, *job]).items[0]["findings"]] == ["job-slow-network"] * is_slow


@pytest.mark.parametrize(("minutes", "count", "is_hung"), [(5, 2, True), (3.5, 2, False), (8, 1, False)])
def test_five_minutes_are_a_hang_if_all_gpus_spin(check, minutes, count, is_hung):
    result = check([pod("a/train", count)], spinning("a/train", count, minutes * MINUTE))
    assert ids(result) == ["job-hung"] * is_hung
    assert all("why train -n a --stacks" in finding["message"] for finding in result.items)


def test_no_power_reading_is_no_fall(check):
    assert ids(check([pod("a/train", 2)], working("a/train", 2, 100, None, until(HOUR, 500, 0)))) == []


@pytest.mark.parametrize(("watts", "since", "is_idle"), [(40, HOUR, False), (39, HOUR, True), (90, 15 * MINUTE, True)])
def test_power_that_keeps_leaving_its_floor_is_work(check, watts, since, is_idle):
    lines = gpu("a/train", duty=0, power=lambda ago: watts if ago < since and ago % 120 == 60 else 16)
    assert ("job-idle" in ids(check([pod("a/train", 1)], lines))) is is_idle


@pytest.mark.parametrize(("peers", "slow", "lags"), [(90, 60, True), (80, 41, False), (80, 40, True), (60, 15, True)])
def test_the_lower_its_peers_the_more_a_straggler_must_lag(check, peers, slow, lags):
    lines = working("a/train", 3, peers) + working("a/train", 1, slow, first=3)
    assert ("job-straggler" in ids(check([pod("a/train", 4)], lines))) is lags


@pytest.mark.parametrize(
    ("lines", "age", "words"),
    [
        (lambda: working("a/train", 2, 80), HOUR, "Working steadily: 2 GPUs at 80% duty over the last 30m"),
        (lambda: working("a/train", 2, 79), HOUR, "room to spare"),
        (lambda: working("a/train", 2, between(900, 600, 0, 95)), HOUR, "stalled for 18% of the time"),
        (lambda: working("a/train", 2, until(4 * MINUTE, 95, 0)), HOUR, "idle for the last 4m, after working"),
        (lambda: working("a/train", 2, until(25 * MINUTE, 95, 0)), HOUR, "idle for the last 25m"),
        (lambda: working("a/train", 2, until(11 * MINUTE, 95, 30)), HOUR, "Slowed down: 30% duty"),
        (lambda: working("a/train", 2, until(11 * MINUTE, 95, 32)), HOUR, "room to spare"),
        (
            lambda: working("a/train", 1) + working("a/train", 1, until(240, 98, 0), first=1),
            HOUR,
            "1 of its 2 GPUs stopped",
        ),
        (
            lambda: working("a/train", 1) + working("a/train", 1, until(40, None, 98), first=1),
            HOUR,
            "too little history",
        ),
        (lambda: spinning("a/train", 2, 200), HOUR, "only waited for each other"),
        (lambda: working("a/train", 2, 0), 12 * MINUTE, "no work in the last 12m"),
        (lambda: working("a/train", 1) + working("a/train", 1, 0, first=1), 8 * MINUTE, "only 1 of its 2 GPUs"),
        (lambda: working("a/train", 2), MINUTE, "too little history"),
    ],
)
def test_the_verdict(check, lines, age, words):
    assert words in check([pod("a/train", 2, age=age)], lines(), "why train -n a").items[0]["summary"]


def test_a_train_jobs_status_gives_its_progress(check):
    status = {"trainerStatus": {"progressPercentage": 45, "estimatedRemainingSeconds": 600}}
    status["trainerStatus"]["lastUpdatedTime"] = stamp(NOW - 30)
    job = custom("trainer.kubeflow.org/v1alpha1", "TrainJob", "a/train", status=status)
    (answer,) = check([job, pod("a/train-0", 1, owner=job)], working("a/train-0", 1), "why train -n a").items
    assert pick(answer["progress"], "percent", "remainingSeconds", "ageSeconds", "source") == (45, 600, 30, "status")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("| 1/90 [00:10<15:00]\r| 30/90 [05:10<10:00]\r| 3/8 [00:02<00:05]", (30, 600, 300)),
        ("Loading shards 4/4 [09:00<00:00]\r| 0/90 [00:00<?, ?it/s]", (0, None, 600)),
        ("Epoch 1 90/90 [15:00<00:00]\rEpoch 2 9/90 [01:30<13:30]", (9, None, 600)),
        ("Epoch 5/100: 90/100 [09:00<01:00]", (90, None, 600)),
        ("30/100 [5:00:00<11:00:00]\rEval 90/100 [00:20<00:02]", (30, 39600, 600)),
        ("Map 900/1000 [20:00<00:10]\r1/5000 [00:01<?]\r50/5000 [06:01<8:15:00]", (50, 29700, 240)),
        ("model.bin 1.2/45 [00:10<05:00]", None),
        ("step 10/100 loss 2.1", None),
    ],
)
def test_the_bar_of_the_run(text, expected):
    progress = progress_in_log(f"{stamp(NOW - 600)} {text}\n", NOW)
    assert (progress and (progress.step, progress.remaining_seconds, progress.age_seconds)) == expected


@pytest.mark.parametrize(
    ("listing", "pids"),
    [
        ("1 python3 0 RANK=1;2 python3 1 RANK=8 LOCAL_RANK=0;3 python3 2 RANK=8 LOCAL_RANK=0", ["2"]),
        ("1 sshd 0;2 bash 1 PMIX_RANK=3;3 python 2 PMIX_RANK=3", ["3"]),
        ("1 python 0 RANK=1;2 python 1 RANK=1 LOCAL_RANK=1;3 python 1 RANK=1", ["1", "2"]),
        ("1 tini 0;2 python 1;3 python 2", ["2"]),
        ("1 sleep 0 RANK=0", []),
    ],
)
def test_launchers_shells_and_loaders_are_no_ranks(listing, pids):
    lines = ("pid={} exe={} PPid={} {}".format(*f"{line} ".split(" ", 3)) for line in listing.split(";"))
    assert [facts["pid"] for facts in rank_processes("\n".join(lines))] == pids
