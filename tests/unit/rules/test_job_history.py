"""`job NAME --since`, with replaced pods, deleted jobs, power and several names."""

import pytest

from kubectl_gputop.demo import objects
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.ledger import Basis, Hours, Ledger, PodRecord
from tests.support import DAY, HOUR, MINUTE, gpus, pick, pod, until
from tests.unit.rules.kit import NOW, between

JOB = objects.batch_job("a/train", 2, 0)


def record(name, older, newer, held=None, **more):
    """A pod with two GPUs. The bounds are hours ago."""
    hours = Hours(held=held or 2 * (older - newer))
    times = {"first_at": NOW - older * HOUR, "last_at": NOW - newer * HOUR}
    return PodRecord(namespace="a", name=name, node="n1", hours=hours, **times, **more)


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


@pytest.mark.parametrize(
    "records",
    [[record("train", 3, 1, uid="old")], [record("train", 3, 1), record("train", 1, 0)], [record("train", 3, 0)]],
    ids=["by uid", "two records", "one record"],
)
def test_an_earlier_pod_of_the_same_name_has_its_own_samples(check, records):
    lines = gpus("a/train", 2, duty=until(HOUR, 30, 90))
    job = check(
        [JOB, pod("a/train", 2, age=HOUR, owner=JOB)], lines, "job train -n a --since 3h", ledger=ledger(*records)
    ).items[0]
    assert instances(job) == [("Running", 2), ("Deleted", 4)]
    duties = [instance["history"]["meanDutyCyclePercent"] for instance in job["instances"]]
    assert duties == pytest.approx([90, 30], abs=1)


@pytest.mark.parametrize(("minutes", "count"), [(9, 1), (11, 2)])
def test_a_record_that_is_barely_longer_than_its_pod_is_no_second_pod(check, minutes, count):
    past = ledger(record("train", 2, 0, held=2 * (1 + minutes * MINUTE / HOUR)))
    job = check(
        [JOB, pod("a/train", 2, age=HOUR, owner=JOB)], gpus("a/train", 2), "job train -n a --since 3h", ledger=past
    ).items[0]
    assert len(job["instances"]) == count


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
