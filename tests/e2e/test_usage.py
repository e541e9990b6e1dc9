"""`usage` gives the hours that were planted in a random week, and those of recorded runs."""

import contextlib
import csv
import itertools
import time
from datetime import datetime

import pytest

from kubectl_gputop.demo.objects import stamp
from lab import traces
from lab.monitoring import Store, expose
from lab.weeks import Week
from tests.support import conformance_data

KEYS = {
    "held": "gpuHours",
    "sampled": "sampledGpuHours",
    "busy": "busyGpuHours",
    "idle": "idleGpuHours",
    "shares": "shareHours",
    "energy_kwh": "energyKwh",
}
STORES = {
    "limited": {"flags": ["--query.max-samples=1000000"]},
    "victoria": {"victoria": True},
}
CASES = list(itertools.product(STORES, ("kube-state-metrics", "exporter")))


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def loaded(request, tmp_path_factory):
    """Each store has a week of its own seed, which ended an hour ago."""
    kind, basis = request.param
    week = Week(seed=CASES.index(request.param), end=int(time.time()) // 60 * 60 - 3600)
    with contextlib.ExitStack() as stack:
        store = Store(tmp_path_factory.mktemp("week"), stack, [], **STORES[kind])
        store.load(itertools.chain(week.exporter_series(), week.kube_state_series() if basis != "exporter" else ()))
        yield week, store, basis


@pytest.fixture
def usage(loaded, plane, gputop):
    week, store, _ = loaded
    expose(plane, "monitoring/vmsingle-main" if store.victoria else "monitoring/prometheus-k8s", store.port)

    def run(flags, start=week.start):
        return gputop.json(f"usage {flags} --from {stamp(start)} --to {stamp(week.end)}")

    return run


def mistakes(items, planted, basis):
    """Describes each number that is more than 2% from the planted one."""
    assert items.keys() == planted.keys()
    found = []
    for name, (attribute, key) in itertools.product(planted, KEYS.items()):
        hours, reported = planted[name], items[name][key]
        low = high = getattr(hours, attribute)
        if attribute == "held" and basis == "exporter":  # Its series cannot show who held a card during its outage.
            low = hours.sampled
        is_right = not hours.sampled and not high if reported is None else 0.98 * low <= reported <= 1.02 * high + 0.05
        if not is_right:
            found.append(f"{name} {key}: {reported}, planted {high:.3f}")
    return found


def assert_adds_up(result):
    for key in KEYS.values():
        assert sum(item[key] or 0 for item in result.items) == pytest.approx(result.json["totals"][key], abs=0.05), key


def test_each_job_and_the_total_have_the_planted_hours(loaded, usage):
    week, _, basis = loaded
    result = usage("-A --by job")
    jobs = {(item["namespace"], item["name"]): item for item in result.items}
    assert len(jobs) == len(result.items)
    assert mistakes(jobs, week.planted(lambda pod: (pod.namespace, pod.job)), basis) == []
    assert mistakes({"total": result.json["totals"]}, week.planted(lambda pod: "total"), basis) == []
    assert_adds_up(result)
    assert (result.json["basis"], result.json["missing"]) == (basis, [])
    assert all(item["deleted"] for item in result.items)


def test_groups_have_the_planted_hours_and_a_longer_period_says_where_the_samples_begin(loaded, usage):
    week, _, basis = loaded
    # Only kube-state-metrics knows owners, and that a reused pod name had two of them.
    field = "namespace" if basis == "exporter" else "owner"
    result = usage(f"-A --by {field}", start=week.start - 2 * 86400)
    assert mistakes(result.named, week.planted(lambda pod: getattr(pod, field)), basis) == []
    assert_adds_up(result)
    assert datetime.fromisoformat(result.json["coveredFrom"]).timestamp() == pytest.approx(week.start, abs=600)


def test_without_prometheus_there_is_no_answer(gputop):
    result = gputop("usage -A", code=3)
    assert result.out == "" and "Prometheus" in result.err


def recorded_busy_hours(path):
    """Each row of the file counts until its GPU's next one."""
    with open(path, newline="") as table:
        rows = [row for row in csv.DictReader(table) if row["duty"]]
    samples = sorted((row["gpu"], float(row["seconds"]), float(row["duty"])) for row in rows)
    return sum(
        (next_seconds - seconds) / 3600 * duty / 100
        for (gpu, seconds, duty), (next_gpu, next_seconds, _) in itertools.pairwise(samples)
        if gpu == next_gpu
    )


def test_recorded_runs_have_the_busy_hours_that_their_files_add_up_to(api, prometheus, gputop):
    folder = conformance_data("traces")
    runs = traces.load_runs(folder)
    replays = [traces.Replay(run=run, minute=run.minutes, name=name) for name, run in runs.items()]
    cut_time = traces.publish(api, prometheus, replays)
    result = gputop.json(f"usage -n traces --since 1d --to {stamp(cut_time)}")
    recorded = {name: recorded_busy_hours(folder / f"{name}.csv") for name in runs}
    assert result.named.keys() == recorded.keys()
    for name, run in runs.items():
        # Some runs last only minutes, so one minute on each GPU is more than 2% of them.
        expected = pytest.approx(recorded[name], rel=0.02, abs=len(run.gpus) / 60)
        assert result.named[name]["busyGpuHours"] == expected, name
    assert result.json["totals"]["busyGpuHours"] == pytest.approx(sum(recorded.values()), rel=0.02)
