import io
import json

import pytest
from msgspec.structs import replace

from kubectl_gputop.discovery.demands import DemandReader
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.model.cluster import Capacity
from kubectl_gputop.model.demands import Demand
from kubectl_gputop.model.jobs import GroupKind, Instance, Job
from kubectl_gputop.model.nodes import Node, RegisteredCard, Taint
from kubectl_gputop.model.pods import GpuCount, Pod
from kubectl_gputop.model.selectors import parse_selector
from kubectl_gputop.scheduling.blockers import choose_blockers
from kubectl_gputop.scheduling.manifests import MAX_BYTES, ManifestError, read_manifests
from kubectl_gputop.scheduling.placement import packing_items, place_gang
from kubectl_gputop.scheduling.submissions import read_submissions

GPU = "nvidia.com/gpu"
READER = DemandReader(GpuResources())


def node(name, gpus=8, cpu=64, **fields):
    allocatable, free = {GPU: 8, "cpu": 64, "pods": 110}, {GPU: gpus, "cpu": cpu, "pods": 100}
    return Node(name=name, allocatable=allocatable, free=free, gpu_resources=(GPU,), **fields)


def template(gpus, cpu=1, **spec):
    return {"spec": {"containers": [{"name": "main", "resources": {"limits": {GPU: gpus, "cpu": cpu}}}], **spec}}


def pods(count, gpus, cpu=1, **spec):
    return READER.pod_set("", count, template(gpus, cpu, **spec))


def placed(gang, *nodes, sees_pods=True, **fields):
    return place_gang(gang, Capacity(nodes=nodes, sees_pods=sees_pods, **fields))


@pytest.mark.parametrize(
    ("gang", "nodes", "cause", "words"),
    [
        ([pods(1, 1)], [node("a", schedulable=False)], "no-matching-node", "1 node (cordoned)"),
        ([pods(1, 1, nodeSelector={"a": "b"})], [node("a")], "no-matching-node", "no label a=b"),
        ([pods(1, 9)], [node("a")], "too-large", "needs 9 GPUs, and the largest matching node has 8 GPUs"),
        ([pods(3, 8)], [node("a"), node("b")], "too-large", "only 2 of the 3 pods"),
        ([pods(1, 8, 9)], [node("a", cpu=8)], "stranded", "needs 9 CPUs, and the most left is 8 CPUs"),
        ([pods(1, 8)], [node("a", 7), node("b", 1)], "fragmented", "8 GPUs are free, but at most 7 on one node"),
        ([pods(1, 4), pods(1, 3)], [node("a", 5), node("b", 2)], "fragmented", "only 1 of the 2"),
        ([pods(1, 8)], [node("a", 6), node("b", 1)], "full", "7 of 16 GPUs free, and it needs 8"),
    ],
)
def test_each_cause_has_its_numbers(gang, nodes, cause, words):
    obstacle = placed(gang, *nodes).obstacle
    assert obstacle.cause == cause and words in obstacle.summary


def test_unequal_pods_fit_where_first_fit_fails():
    placement = placed([pods(1, 3), pods(2, 2)], node("a", 4), node("b", 3))
    assert (placement.pods_placed, placement.obstacle, placement.unchecked) == (3, None, ())


def test_a_gpu_taint_is_unchecked_for_a_template_and_an_obstacle_for_a_pod():
    tainted = node("a", taints=(Taint(GPU, "present", "NoSchedule"),))
    placement = placed([pods(1, 1)], tainted)
    assert placement.obstacle is None and "toleration" in placement.unchecked[0]
    existing = replace(pods(1, 1), demand=replace(pods(1, 1).demand, is_template=False))
    assert placed([existing], tainted).obstacle.cause == "no-matching-node"


def test_a_named_node_may_be_cordoned():
    assert placed([pods(2, 8, nodeName="a")], node("a", schedulable=False), node("b")).pods_placed == 1


def test_unseen_pods_leave_the_room_unknown():
    placement = placed([pods(1, 8)], node("a"), sees_pods=False)
    assert placement.unchecked and placement.pods_placed is None and placement.nodes[0].free_gpus is None


def test_only_volumes_that_may_be_tied_to_a_node_are_unchecked():
    assert placed([pods(1, 1, volumes=[{"name": "a", "persistentVolumeClaim": {}}])], node("a")).unchecked
    assert not placed([pods(1, 1, volumes=[{"name": "a", "emptyDir": {}}])], node("a")).unchecked


def idle_job(name, gpus, *node_names, cpu=1):
    demand, held = Demand(node_requests={GPU: gpus, "cpu": cpu}), GpuCount(gpus)
    instances = tuple(Instance(Pod("n", name, node=place, demand=demand), allocated=held) for place in node_names)
    allocated = GpuCount(gpus * len(instances))
    return Job(namespace="n", name=name, kind=GroupKind("", "Pod"), allocated=allocated, instances=instances)


def test_every_blocker_is_needed():
    nodes, idle = [node("a", 2)], [idle_job("large", 4, "a"), idle_job("small", 1, "a"), idle_job("tiny", 1, "a")]

    def chosen(gpus):
        return [blocker.job.name for blocker in choose_blockers(packing_items([pods(1, gpus)], nodes), nodes, idle)]

    assert [len(chosen(gpus)) for gpus in (6, 7, 8)] == [1, 2, 3] and chosen(6) == ["large"]


@pytest.mark.parametrize(
    ("effect", "spec", "count"),
    [
        ("NoSchedule", {}, 0),
        ("NoExecute", {}, 0),
        ("PreferNoSchedule", {}, 1),
        ("NoSchedule", {"nodeName": "a"}, 1),
        ("NoExecute", {"nodeName": "a"}, 0),
        ("NoExecute", {"tolerations": [{"key": "team", "value": "5"}]}, 1),
        ("NoExecute", {"tolerations": [{"key": "team", "value": "6"}]}, 0),
        ("NoExecute", {"tolerations": [{"key": "team", "operator": "Gt", "value": "4"}]}, 1),
        ("NoExecute", {"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]}, 0),
    ],
)
def test_a_taint_keeps_off_the_pods_that_do_not_tolerate_it(effect, spec, count):
    assert placed([pods(1, 1, **spec)], node("a", taints=(Taint("team", "5", effect),))).pods_placed == count


@pytest.mark.parametrize(
    ("operator", "sign", "bound", "holds"),
    [("Gt", ">", "4", True), ("Gt", ">", "5", False), ("Lt", "<", "5", False), ("Lt", "<", "6", True)],
)
def test_an_affinity_and_a_selector_compare_numbers_strictly(operator, sign, bound, holds):
    terms = [{"matchExpressions": [{"key": "cards", "operator": operator, "values": [bound]}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    assert placed([pods(1, 1, affinity=affinity)], node("a", labels={"cards": "5"})).pods_placed == holds
    assert parse_selector(f"cards{sign}{bound}").matches({"cards": "5"}) is holds


@pytest.mark.parametrize(("status", "count"), [("Ready", 1), ("NotReady", 0), ("Unknown", 0)])
def test_only_a_ready_node_takes_pods(status, count):
    assert placed([pods(1, 1)], node("a", status=status)).pods_placed == count


def test_virtual_gpus_are_not_modelled():
    virtual = node("a", cards=(RegisteredCard(uuid="GPU-1", slots=8, model="T4", healthy=True),))
    assert placed([pods(1, 1)], virtual).unchecked == ("the virtual GPUs of HAMi and Volcano are not modelled",)
    assert placed([pods(1, 0)], virtual).unchecked == ()


def test_blockers_are_few_and_free_enough_cpu_too():
    nodes, idle = (
        [node("a", 7, cpu=0), node("b", 6, cpu=0)],
        [idle_job("small", 1, "a"), idle_job("large", 2, "b", cpu=32)],
    )

    def chosen(gang):
        return {blocker.job.name for blocker in choose_blockers(packing_items([gang], nodes), nodes, idle)}

    assert chosen(pods(1, 8)) == {"small"}
    assert chosen(pods(1, 8, 16)) == {"large"}
    assert chosen(pods(2, 8)) == {"small", "large"}
    assert chosen(pods(2, 8, 16)) == set()


def submissions(content):
    return read_submissions(read_manifests(io.BytesIO(content)), READER)


CRON_JOB = {
    "apiVersion": "batch/v1",
    "kind": "CronJob",
    "metadata": {"name": "nightly", "namespace": "nlp"},
    "spec": {"jobTemplate": {"spec": {"parallelism": 3, "template": template(2)}}},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("prefix", ["", "# comment\r\n---\r\nkind: Service\r\n---\r\n"])
def test_manifests_are_read_in_any_usual_form(encoding, prefix):
    (job,) = submissions((prefix + json.dumps({"kind": "List", "items": [CRON_JOB]})).encode(encoding))
    assert (job.namespace, job.pod_sets[0].count, job.pod_sets[0].demand.requests[GPU]) == ("nlp", 3, 2)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
BAD_FILES = {
    "no workload": b"kind: Service",
    "not YAML": b"a: [",
    "16 MiB": b" " * (MAX_BYTES + 1),
    "aliases": BOMB.encode(),
    "500,000 values": json.dumps([0] * 500_001).encode(),
    "nest": b"a: " + b"[" * 100_000,
    "malformed": json.dumps({"apiVersion": "v1", "kind": "Pod", **template("many")}).encode(),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_manifest_is_refused_with_the_cause(cause):
    with pytest.raises(ManifestError, match=cause):
        submissions(BAD_FILES[cause])
