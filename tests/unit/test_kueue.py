"""`fit` against our model of Kueue."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gputop.demo.objects import GPU, app, batch_job, condition, make, node, pod
from kubectl_gputop.discovery.api_types import ObjectMeta, Unstructured
from kubectl_gputop.discovery.kueue import read_cluster_queue
from kubectl_gputop.scheduling.kueue.cohorts import QuotaTree

API, KUEUE = "kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/"
LABELS = {KUEUE + "queue-name": "main"}


def gpu_node(name, pool, **labels):
    manifest = node(name, 8, 0)
    manifest["metadata"]["labels"] |= {"pool": pool, **labels}
    return manifest


def flavor(name, **spec):
    return make(API, "ResourceFlavor", name, 0, spec={"nodeLabels": {"pool": name}, **spec})


def queue(name="ours", used=0, quota=8, flavors=("x",), limits=None, **spec):
    """A ClusterQueue, whose first flavor has the usage."""
    entries = [
        {
            "name": name,
            "resources": [{"name": GPU, "nominalQuota": quota, "total": used * (not position), **(limits or {})}],
        }
        for position, name in enumerate(flavors)
    ]
    spec = {"namespaceSelector": {}, "resourceGroups": [{"flavors": entries}], **spec}
    return make(API, "ClusterQueue", name, 0, spec=spec, status={"flavorsReservation": entries})


def holder(path, gpus, cluster_queue="ours", priority=0, node_name="x1"):
    """A running pod, with its admitted Workload."""
    running = pod(path, gpus, node_name, 0, labels=LABELS)
    admission = {
        "clusterQueue": cluster_queue,
        "podSetAssignments": [{"flavors": {GPU: "x"}, "resourceUsage": {GPU: gpus}}],
    }
    status = {"admission": admission, "conditions": [condition("QuotaReserved", 0), condition("Admitted", 0)]}
    return [running, make(API, "Workload", path, 0, owner=running, spec={"priority": priority}, status=status)]


def job(gpus, pods=1, labels=LABELS, annotations=None, **pod_spec):
    manifest = batch_job("a/train", gpus, 0, {"parallelism": pods}, labels=labels, annotations=annotations)
    manifest["spec"]["template"]["spec"] |= pod_spec
    return manifest


BASE = [
    make(API, "LocalQueue", "a/main", 0, spec={"clusterQueue": "ours"}),
    make(API, "WorkloadPriorityClass", "high", 0, value=5),
    *(flavor("x"), flavor("y"), gpu_node("x1", "x"), gpu_node("y1", "y")),
]
HIGH = LABELS | {KUEUE + "priority-class": "high"}


@pytest.fixture
def fit(over, tmp_path):
    def invoke(objects, *manifests, base=BASE):
        (tmp_path / "job.json").write_text("".join(map(json.dumps, manifests)))
        report = over([*base, *objects], f"fit -n a -o json -f {tmp_path / 'job.json'}", code=None).json
        invoke.summary = report["summary"]
        return "yes" if report["fits"] else report["cause"]

    return invoke


def cohort(name, quota, **spec):
    return make(API, "Cohort", name, 0, spec={"resourceGroups": queue(quota=quota)["spec"]["resourceGroups"], **spec})


@pytest.mark.parametrize(
    ("queues", "expected"),
    [
        ([queue(used=4)], "yes"),
        ([queue(used=5)], "queued"),
        ([queue(stopPolicy="Hold")], "queued"),
        ([queue(namespaceSelector=None)], "queued"),
        ([queue(namespaceSelector={"matchLabels": {"team": "b"}})], "queued"),
        ([queue(admissionChecks=["approval"])], "unknown"),
        ([queue(admissionChecksStrategy={"admissionChecks": [{"name": "approval", "onFlavors": ["y"]}]})], "yes"),
        ([queue(telepathy=True)], "unknown"),
        ([queue(), queue("unrelated", telepathy=True)], "yes"),
        ([queue(used=8, cohortName="c"), queue("theirs", 4, cohortName="c")], "yes"),
        ([queue(used=8, cohortName="c"), queue("theirs", 5, cohortName="c")], "queued"),
        ([queue(used=8, cohortName="c"), queue("theirs", limits={"lendingLimit": 3}, cohortName="c")], "queued"),
        ([queue(used=8, limits={"borrowingLimit": 3}, cohortName="c"), queue("theirs", cohortName="c")], "queued"),
        ([queue(cohortName="c"), queue("theirs", 13, cohortName="c")], "queued"),
        ([queue(quota=0, cohortName="c"), cohort("c", 2, parentName="root"), cohort("root", 2)], "yes"),
        ([queue(quota=0, cohortName="c"), cohort("c", 2, parentName="root"), cohort("root", 1)], "queued"),
        ([queue(cohortName="c"), cohort("c", 2, parentName="c")], "unknown"),
    ],
)
def test_a_cluster_queue_admits_what_it_has_or_can_borrow(fit, queues, expected):
    assert fit(queues, job(4)) == expected


@given(st.lists(st.tuples(*[st.integers(0, 8)] * 3), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_a_cohort_never_hands_out_more_than_it_has(members, random):
    specs = [
        queue(
            f"q{number}",
            quota=quota,
            limits={"borrowingLimit": borrow, "lendingLimit": min(lend, quota)},
            cohortName="c",
        )
        for number, (quota, borrow, lend) in enumerate(members)
    ]
    queues = [read_cluster_queue(Unstructured(ObjectMeta(spec["metadata"]["name"]), spec["spec"])) for spec in specs]
    tree, key = QuotaTree(queues, ()), ("x", GPU)
    for member in random.sample(queues, len(queues)):
        tree.charge(member.name, {key: tree.available(member, key)})
    used = [tree.usage[member.name][key] for member in queues]
    assert sum(used) <= sum(quota for quota, _, _ in members)
    assert all(
        quota - lend <= amount <= quota + borrow for amount, (quota, borrow, lend) in zip(used, members, strict=True)
    )


def test_the_first_flavor_with_quota_decides_the_nodes(fit):
    outsider = pod("b/outsider", 8, "x1", 0)
    assert fit([queue(flavors="xy"), outsider], job(8)) == "full"
    assert fit([queue(used=8, flavors="xy"), outsider], job(8)) == "yes"
    assert fit([queue(flavors="xy"), outsider], job(8, nodeSelector={"pool": "y"})) == "yes"
    assert fit([queue(flavors="x")], job(8, nodeSelector={"pool": "y"})) == "queued"


@pytest.mark.parametrize(("policy", "expected"), [("MayStopSearch", "full"), ("TryNextFlavor", "yes")])
def test_a_queue_may_try_its_next_flavor_before_it_borrows(fit, policy, expected):
    ours = queue(used=8, flavors="xy", cohortName="c", flavorFungibility={"whenCanBorrow": policy})
    assert fit([ours, queue("theirs", cohortName="c"), pod("b/holder", 8, "x1", 0)], job(8)) == expected


@pytest.mark.parametrize(("priority", "expected"), [(4, "yes"), (5, "queued")])
def test_preemption_frees_the_quota_and_the_node_of_no_more_jobs_than_needed(fit, priority, expected):
    holders = [*holder("a/small", 2, priority=0), *holder("a/large", 6, priority=priority)]
    ours = queue(used=8, preemption={"withinClusterQueue": "LowerPriority"})
    assert fit([ours, *holders], job(6, labels=HIGH)) == expected
    assert fit.summary.endswith("preempt a/large.") == (expected == "yes")


@pytest.mark.parametrize(
    ("policy", "gpus", "expected"), [("Any", 4, "yes"), ("Any", 5, "queued"), ("Never", 4, "queued")]
)
def test_a_queue_reclaims_only_its_own_quota(fit, policy, gpus, expected):
    ours = queue(quota=4, cohortName="c", preemption={"reclaimWithinCohort": policy})
    borrower = [queue("theirs", 8, 4, cohortName="c"), *holder("b/borrower", 8, "theirs", priority=9)]
    assert fit([ours, *borrower], job(gpus)) == expected


@pytest.mark.parametrize(("labels", "expected"), [(LABELS, "queued"), (HIGH, "yes")])
def test_strict_order_holds_back_all_but_a_higher_priority(fit, labels, expected):
    ahead = make(API, "Workload", "a/large", 0, spec={"queueName": "main"})
    assert fit([queue(queueingStrategy="StrictFIFO"), ahead], job(1, labels=labels)) == expected


@pytest.mark.parametrize(("least", "expected"), [("3", "yes"), ("4", "queued")])
def test_partial_admission(fit, least, expected):
    assert fit([queue(used=2)], job(2, 9, annotations={KUEUE + "job-min-parallelism": least})) == expected
    assert ("admit 3 of its 9 pods" in fit.summary) == (expected == "yes")


def test_the_queue_is_found_as_kueue_finds_it(fit):
    inherits = job(1, labels={})
    inherits["spec"]["template"]["metadata"]["labels"] = LABELS
    default = make(API, "LocalQueue", "a/default", 0, spec={"clusterQueue": "ours"})
    assert fit([queue(used=8)], job(1, labels={})) == "yes"
    assert fit([queue(used=8)], inherits) == "queued"
    assert fit([queue(used=8), default], job(1, labels={})) == "queued"
    assert fit([queue()], job(1, labels=LABELS | {KUEUE + "priority-class": "typo"})) == "queued"
    assert fit([queue()], default, job(1, labels={KUEUE + "queue-name": "default"})) == "unknown"
    assert fit([queue()], job(1, annotations={KUEUE + "elastic-job": "true"})) == "unknown"


def test_the_replicas_of_a_deployment_may_get_different_flavors_and_those_of_a_job_may_not(fit):
    assert fit([queue(flavors="xy")], app("Deployment", "a/serve", 8, 2, 0, labels=LABELS)) == "yes"
    assert fit([queue(flavors="xy")], job(8, 2)) == "queued"


@pytest.mark.parametrize(("size", "expected"), [("2", "yes"), ("3", "queued")])
def test_a_pod_group_must_be_whole(fit, size, expected):
    meta = {"labels": LABELS | {KUEUE + "pod-group-name": "g"}, "annotations": {KUEUE + "pod-group-total-count": size}}
    assert fit([queue()], *(pod(f"a/p{rank}", 1, None, 0, **meta) for rank in range(2))) == expected


@pytest.mark.parametrize(("rack", "expected"), [("a", "yes"), ("b", "queued")])
def test_a_required_topology(fit, rack, expected):
    manifest = job(8, 2)
    manifest["spec"]["template"]["metadata"]["annotations"] = {KUEUE + "podset-required-topology": "rack"}
    nodes = [gpu_node("x1", "x", rack="a"), gpu_node("x2", "x", rack=rack)]
    assert fit([queue(quota=16), flavor("x", topologyName="t"), *nodes], manifest, base=BASE[:1]) == expected


def test_a_resource_without_quota_is_refused_unless_kueue_is_seen_to_ignore_it(fit):
    running, workload = holder("a/holder", 1)
    running["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "1"
    assert fit([queue()], job({GPU: 1, "cpu": 1})) == "queued"
    assert fit([queue(), running, workload], job({GPU: 1, "cpu": 1})) == "yes"


@pytest.mark.parametrize(("used", "code", "words"), [(0, 0, "queue main would admit it"), (8, 3, "may bypass Kueue")])
def test_the_flags_name_the_queue_that_would_take_the_job(over, used, code, words):
    assert words in over([*BASE, queue(used=used)], "fit -n a --gpus 4 -o json", code=code).json["summary"]
