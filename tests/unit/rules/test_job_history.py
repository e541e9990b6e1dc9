"""`job NAME --since`, with replaced pods, deleted jobs, power and several names."""

import pytest
from msgspec.structs import replace

from kubectl_gputop.accounting.allocations import Allocation
from kubectl_gputop.accounting.pod_records import build_records
from kubectl_gputop.accounting.time_intervals import Measurement
from kubectl_gputop.demo import objects
from kubectl_gputop.metrics.exporters import DCGM_EXPORTER
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.ledger import Basis, Hours, Ledger, PodRecord
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from tests.support import DAY, HOUR, MINUTE, gpus, node, pick, pod, until
from tests.unit.rules.kit import NOW, MemorySource, between

JOB = objects.batch_job("a/train", 2, 0)


def record(name, older, newer, **more):
    """A pod with two GPUs. The bounds are hours ago."""
    hours = Hours(held=2 * (older - newer))
    times = {"first_at": NOW - older * HOUR, "last_at": NOW - newer * HOUR}
    return PodRecord(namespace="a", name=name, node="n1", gpus=2, hours=hours, **times, **more)


def ledger(*records, covered_from=NOW - 3 * HOUR, **more):
    return Ledger(basis=Basis.KUBE_STATE_METRICS, covered_from=covered_from, pods=records, **more)


def instances(job):
    return [(instance["status"], instance["history"]["gpuHours"]) for instance in job["instances"]]


def codes(result):
    return {warning["code"] for warning in result.json["warnings"]}


def test_a_rollout_is_one_job_with_all_of_its_hours(check):
    deployment = objects.deployment("a/web", 2, ["n1"], NOW - HOUR)
    lines = gpus("a/web-old", 2, duty=until(HOUR, 30, None)) + gpus("a/web-7d9c5-x0k", 2, duty=until(HOUR, None, 90))
    past = ledger(record("web-old", 3, 1, owners=(("Deployment", "web"),)), record("web-other", 3, 1, owners=()))
    job = check(deployment, lines, "job web -n a --since 3h", ledger=past).items[0]
    assert instances(job) == [("Running", 2), ("Deleted", 4)]
    summary = pick(job["history"], "gpuHours", "meanDutyCyclePercent", "coveragePercent")
    assert summary == pytest.approx((6, 50, 100), abs=1)


@pytest.fixture
def plant(monkeypatch):
    """Lets the real arithmetic make the ledger, from two cards that `a/train` was on. The bounds are hours ago."""

    def plant(*runs, is_share=False, **more):
        def allocation(card, older, newer, duty, uid=None):
            measurements = [Measurement(NOW - older * HOUR, NOW - newer * HOUR, duty / 100, 0, 250)]
            fields = {"schema": DCGM_EXPORTER, "labels": {}, "node": "n1", "is_share": is_share}
            return Allocation(pod=("a", "train"), uid=uid, device=(card, None), measurements=measurements, **fields)

        def read(source, query, progress):
            allocations = [allocation(card, *run) for card in "ab" for run in runs]
            return ledger(*build_records([], allocations, query, ()), **more)

        monkeypatch.setattr(MemorySource, "ledger", read)

    return plant


def train_since(check, lines):
    return check([JOB, pod("a/train", 2, age=HOUR, owner=JOB)], lines, "job train -n a --since 3h").items[0]


@pytest.mark.parametrize("uid", ["old", None])
def test_an_earlier_pod_of_the_same_name_has_its_own_samples(check, plant, history_queries, uid):
    plant((3, 1, 30, uid), (1, 0, 90))
    job = train_since(check, gpus("a/train", 2, duty=until(HOUR, 30, 90), power=until(HOUR, 100, 400)))
    assert instances(job) == [("Running", 2), ("Deleted", 4)]
    means = [pick(instance["history"], "meanDutyCyclePercent", "meanPowerWatts") for instance in job["instances"]]
    assert means == [pytest.approx((90, 400), rel=0.02), pytest.approx((30, 100), rel=0.02)]
    assert sum(query.metric is Metric.TENSOR for query in history_queries) == 1


@pytest.mark.parametrize(("minutes", "count"), [(9, 1), (11, 2)])
def test_a_record_that_is_barely_longer_than_its_pod_is_no_second_pod(check, plant, minutes, count):
    plant((1 + minutes * MINUTE / HOUR, 0, 90))
    assert len(train_since(check, gpus("a/train", 2))["instances"]) == count


TOTALS = ("gpuHours", "meanDutyCyclePercent", "energyKwh", "coveragePercent")


def test_the_totals_are_the_ledgers(check, plant):
    plant((0.5, 0, 40))
    job = train_since(check, gpus("a/train", 2, duty=90, power=500))
    assert pick(job["history"], *TOTALS, "meanPowerWatts") == (2, 40, 0.25, 16.7, 500)


@pytest.mark.parametrize(
    "flaw",
    [
        {"is_share": True},
        {"missing": ((NOW - HOUR, NOW - HOUR / 2),)},
        {"warnings": (ReportWarning(WarningCode.SEVERAL_CLUSTERS, "two."),)},
    ],
    ids=lambda flaw: next(iter(flaw)),
)
def test_where_the_ledger_cannot_tell_the_totals_come_from_the_plots(check, plant, flaw):
    plant((0.5, 0, 40), **flaw)
    job = train_since(check, gpus("a/train", 2, duty=90, power=500))
    assert pick(job["history"], *TOTALS) == (2, 90, 1, 33.3)


def test_the_series_of_a_pod_on_another_node_are_not_the_jobs(check, plant):
    plant((1, 0, 40))
    objects = [JOB, pod("a/train", 2, age=HOUR, owner=JOB), node("n1"), node("n2")]
    job = check(objects, gpus("a/train", 2, "n2"), "job train -n a --since 3h").items[0]
    assert pick(job["history"], *TOTALS) == (2, None, None, 0)


def test_the_ledger_is_asked_by_the_sources_clock(check, plant, monkeypatch):
    read = MemorySource.read
    monkeypatch.setattr(MemorySource, "read", lambda *given: replace(read(*given), clock_offset_seconds=-HOUR / 2))
    plant((1.5, 0.5, 40))
    job = train_since(check, gpus("a/train", 2))
    assert pick(job["history"], *TOTALS) == (2, 40, 0.5, 33.3)


def test_a_deleted_job_has_its_hours_and_power(check):
    lines = gpus("a/run-worker-0", 2, duty=between(3 * HOUR, HOUR, 80, None), power=between(3 * HOUR, HOUR, 500, None))
    past = ledger(record("run-worker-0", 3, 1, owners=(("PyTorchJob", "run"),)))
    job = check([], lines, "job pytorchjob/run -n a --since 3h", ledger=past).items[0]
    assert pick(job, "status", "kind", "apiGroup") == ("Deleted", "PyTorchJob", "kubeflow.org")
    assert pick(job["history"], "gpuHours", "meanPowerWatts", "energyKwh") == pytest.approx((4, 500, 2), rel=0.01)
    assert check([], lines, "job deployment/run -n a --since 3h", ledger=past).code == 1
    assert check([], lines, "job other -n a --since 3h", ledger=past).code == 1


def test_a_job_whose_pods_are_gone_has_its_hours(check):
    deployment = objects.deployment("a/web", 2, [], NOW - DAY)
    past = ledger(record("web-old", 3, 1, owners=(("Deployment", "web"),)))
    result = check(deployment, gpus("b/other", 1), "job web -n a --since 6h", ledger=past)
    assert result.items[0]["history"]["gpuHours"] == 4
    assert "no-history" in codes(result)  # The samples reach back for only three of the six hours.


@pytest.mark.parametrize("past", [GputopError("refused."), ledger(missing=((NOW - HOUR, NOW),))])
def test_without_the_whole_ledger_the_pods_that_exist_are_counted_with_a_warning(check, past):
    result = check([pod("a/train", 2, age=HOUR)], gpus("a/train", 2), "job train -n a --since 3h", ledger=past)
    assert instances(result.items[0]) == [("Running", 2)]
    assert "history-failed" in codes(result)


def test_several_names_are_compared_in_their_order(check, cli):
    past = ledger(record("run-worker-0", 3, 1))
    result = check([pod("a/train", 2, age=HOUR)], gpus("a/train", 2), "job run train -n a --since 3h", ledger=past)
    assert [(job["name"], job["history"]["gpuHours"]) for job in result.items] == [("run", 4), ("train", 2)]
    assert [line.split()[0] for line in cli("job run train -n a --since 3h").out.splitlines()[1:3]] == ["run", "train"]
    assert len(cli("job run train -n a --since 3h -o csv").out.splitlines()) == 3


@pytest.mark.parametrize("flags", ["", "--since 1h --refresh", "--since 1h -i pod"])
def test_several_names_need_a_period_and_nothing_that_is_about_one_job(cli, flags):
    assert "several" in cli(f"job a b {flags}", code=2).err
