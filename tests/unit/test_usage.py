"""From a ledger to the rows of `usage`: jobs, groups, prices and the period."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gputop.accounting.attribution import attribute
from kubectl_gputop.accounting.prices import parse_prices
from kubectl_gputop.commands.usage import UsageQuery, read_usage, report_usage
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.grouping import Grouping
from kubectl_gputop.model.jobs import GroupKind, Instance, Job
from kubectl_gputop.model.ledger import Basis, Hours, Ledger, PodRecord
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.results import Header
from kubectl_gputop.render.usage import USAGE
from tests.support import pick

NOTHING_EXISTS = ClusterState(context="", current_jobs=(), pods=(), nodes=())


def record(name, held=10, sampled=None, idle=0, namespace="a", **more):
    sampled = held if sampled is None else sampled
    hours = Hours(held=held, sampled=sampled, busy=(sampled - idle) / 2, idle=idle)
    return PodRecord(namespace=namespace, name=name, first_at=0, last_at=1, hours=hours, **more)


def existing(name, kind, *pods):
    instances = tuple(Instance(pod) for pod in pods)
    job = Job(namespace="a", name=name, kind=GroupKind("", kind), instances=instances)
    return ClusterState(context="", current_jobs=[job], pods=pods, nodes=())


def document(records, by="job", prices=(), state=NOTHING_EXISTS, **ledger):
    query = UsageQuery(start=0, end=86400, grouping=Grouping(*by.split("=")), prices=parse_prices(prices))
    ledger = Ledger(basis=Basis.EXPORTER, covered_from=0, pods=tuple(records), **ledger)
    return USAGE.document(report_usage(ledger, state, Header(now=86400), query))


@pytest.mark.parametrize(
    ("pods", "job"),
    [
        (["llama-master-0", "llama-worker-11"], "llama"),
        (["embedder-7d9c5b8f6d-x2v4k", "embedder-5f6b7c8d9-q7x2m"], "embedder"),
        (["fold-q7x2m", "fold-b4n8r"], "fold"),
        (["fold-0-q7x2m", "fold-1-b4n8r"], "fold"),
        (["tune-node-0-0-q7x2m", "tune-node-0-1-b4n8r"], "tune"),
        (["scratch-0", "scratch-1"], "scratch"),
        (["my-training"], "my-training"),
    ],
)
def test_a_deleted_pod_is_tied_to_its_job_by_its_name(pods, job):
    (past,) = attribute([*map(record, pods)], NOTHING_EXISTS)
    assert (past.name, past.inferred, past.job) == (job, True, None)


@pytest.mark.parametrize(
    ("owners", "expected"),
    [
        ((("ReplicaSet", "web-7d9c5"), ("Deployment", "web")), ("web", "Deployment", False)),
        ((("ReplicaSet", "web-7d9c5"),), ("web", "Deployment", True)),
        ((("Job", "nightly-29000000"), ("CronJob", "nightly")), ("nightly-29000000", "Job", False)),
        ((), ("pod-0", "Pod", False)),
    ],
)
def test_owner_series_name_the_top_controller(owners, expected):
    (past,) = attribute([record("pod-0", owners=owners)], NOTHING_EXISTS)
    assert (past.name, past.kind, past.inferred) == expected


def test_a_rollout_is_one_job_that_still_exists():
    state = existing("web", "Deployment", Pod("a", "web-7d9c5b8f6d-x2v4k"))
    (row,) = document([record("web-7d9c5b8f6d-x2v4k"), record("web-5f6b7c8d9-q7x2m")], state=state)["items"]
    assert pick(row, "name", "gpuHours", "deleted", "inferred") == ("web", 20, False, True)


def test_a_reused_pod_name_keeps_each_pods_job():
    state = existing("new", "Job", Pod("a", "worker", "2"))
    records = [record("worker", uid="1", owners=(("Job", "old"),)), record("worker", 5, uid="2")]
    rows = document(records, state=state)["items"]
    assert [pick(row, "name", "gpuHours", "deleted") for row in rows] == [("old", 10, True), ("new", 5, False)]


def test_without_kubernetes_it_is_unknown_what_is_deleted():
    assert document([record("train")], state=None)["items"][0]["deleted"] is None


records = st.builds(
    record,
    name=st.sampled_from(["x-0", "x-1", "y", "z-q7x2m"]),
    held=st.integers(5, 100),
    idle=st.integers(0, 5),
    namespace=st.sampled_from("ab"),
    model=st.sampled_from([None, "H100", "L4"]),
    labels=st.dictionaries(st.sampled_from(["owner", "team"]), st.sampled_from("pq")),
)


@given(st.lists(records), st.sampled_from(["job", "namespace", "owner", "model", "label=team"]))
def test_groups_add_up_to_the_total(pods, by):
    report = document(pods, by, ["2"])
    for key in ("gpuHours", "busyGpuHours", "idleGpuHours", "cost"):
        assert sum(row[key] for row in report["items"]) == report["totals"][key]
    assert report["totals"]["gpuHours"] == sum(pod.hours.held for pod in pods)


def test_a_label_is_also_looked_up_on_the_namespace_and_a_group_names_its_largest_waster():
    pods = [record("x", 30, idle=1), record("y", idle=4), record("z", namespace="b")]
    rows = document(pods, "label=team", namespace_labels={"a": {"team": "nlp"}})["items"]
    assert [pick(row, "name", "gpuHours", "topWaster") for row in rows] == [("nlp", 40, "a/y"), (None, 10, None)]


def test_hours_without_samples_are_neither_busy_nor_idle():
    (row,) = document([record("x", sampled=0)])["items"]
    assert pick(row, "gpuHours", "busyGpuHours", "idleGpuHours", "meanDutyCyclePercent") == (10, None, None, None)


@pytest.mark.parametrize(
    ("prices", "amount"),
    [(["A100 80GB=3", "A100=2"], 3), (["H100=4,A100=2"], 2), (["NVIDIA=1", "A100=2"], 2), (["80GB=5", "A100=2"], 2)],
)
def test_the_price_that_names_a_model_best_counts(prices, amount):
    assert parse_prices(prices).of("NVIDIA A100-SXM4-80GB").amount == amount


def test_a_price_that_fits_no_model_gets_a_warning():
    report = document([record("train", model="NVIDIA L4")], prices=["L4=1", "H10=4"])
    assert [warning["code"] for warning in report["warnings"]] == ["unused-price"]


def test_a_price_names_whole_words_and_a_missing_one_is_no_zero():
    pods = [record("x", 20, model="NVIDIA A100-SXM4-80GB"), record("y", model="NVIDIA A10")]
    report = document(pods, prices=["a10=1.5"])
    assert ([row["cost"] for row in report["items"]], report["totals"]["cost"]) == ([None, 15], None)
    assert [warning["code"] for warning in report["warnings"]] == ["no-price"]
    assert document(pods, prices=["a10=1.5", "3"])["totals"]["cost"] == 75


def test_models_have_the_names_that_job_gives_them():
    exported = "NVIDIA H100 80GB HBM3"
    nodes = [Node(name="labelled", model="nvidia-h100-mega"), Node(name="bare"), Node(name="silent", model="nvidia-l4")]
    pods = [
        record("x", 1, node="labelled", model=exported),
        record("x-unsampled", 2, node="labelled"),
        record("y", 4, node="deleted", model=exported),
        record("z", 8, node="bare", model=exported),
        record("v", 16, node="silent"),
    ]
    state = ClusterState(context="", current_jobs=(), pods=(), nodes=nodes)
    rows = document(pods, "model", ["80GB HBM3=2", "nvidia-l4=1"], state)["items"]
    assert [pick(row, "name", "gpuHours", "cost") for row in rows] == [
        ("nvidia-l4", 16, 16),
        ("NVIDIA-H100-80GB-HBM3", 8, 16),
        ("nvidia-h100-mega", 7, 14),
    ]
    assert document(pods, "model", ["mega=3"], state)["items"][-1]["cost"] == 21


def test_only_the_source_says_whether_the_numbers_are_simulated(cli):
    source = SimpleNamespace(ledger=lambda *_: Ledger(basis=Basis.EXPORTER, covered_from=0))
    report = read_usage(source, lambda: NOTHING_EXISTS, lambda: 1, UsageQuery(start=0, end=1, context="demo"), print)
    assert report.header.source == "prometheus"
    assert "simulated" in cli("usage --demo --since 1h -o markdown").out


def test_an_interval_that_could_not_be_read_makes_the_answer_partial():
    report = document([record("x")], missing=((0, 3600),))
    assert not report["complete"]
    assert "1970-01-01 00:00 to 1970-01-01 01:00" in report["warnings"][0]["message"]


@pytest.mark.parametrize(
    "flags",
    [
        "--from 2026-03-02 --to 2026-03-01",
        "--from 2999-01-01",
        "--to 2999-01-01",
        "--since 401d",
        "--from yesterday",
        "--from 2026-02-30",
        "--from 2026-03-01T09:00:00",
        "--since 1d --from 2026-03-01",
        "--price cheap",
        "--price -1",
        "--price H100=1 --price h100=2",
        "--by colour",
    ],
)
def test_wrong_flags_exit_2(cli, flags):
    assert cli(f"usage --demo {flags}", code=2).err.startswith("error: ")


def test_without_prometheus_it_exits_3(cli):
    assert "needs Prometheus" in cli("usage --demo --source none", code=3).err
