import io
import json

import pytest
from msgspec.structs import replace

from kubectl_gputop.analysis.blockers import choose_blockers
from kubectl_gputop.analysis.placement import place_gang, roles_of
from kubectl_gputop.commands.submissions import read_submissions
from kubectl_gputop.discovery.constraints import read_equal_pods
from kubectl_gputop.discovery.demands import demand_of
from kubectl_gputop.discovery.manifests import MAX_BYTES, ManifestError, read_manifests
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.model.capacity import ClusterCapacity, NodeCapacity, Taint
from kubectl_gputop.model.jobs import GroupKind, Instance, Job
from kubectl_gputop.model.pods import GpuCount, Pod

GPU = "nvidia.com/gpu"


def node(name, gpus=8, cpu=64, **fields):
    allocatable, free = {GPU: 8, "cpu": 64, "pods": 110}, {GPU: gpus, "cpu": cpu, "pods": 100}
    return NodeCapacity(name=name, allocatable=allocatable, free=free, gpu_resources=(GPU,), **fields)


def template(gpus, cpu=1, **spec):
    return {"spec": {"containers": [{"name": "main", "resources": {"limits": {GPU: gpus, "cpu": cpu}}}], **spec}}


def pods(count, gpus, cpu=1, **spec):
    return read_equal_pods(GpuResources(), demand_of(template(gpus, cpu, **spec), count))


def placed(gang, *nodes, **fields):
    return place_gang(gang, ClusterCapacity(nodes=nodes, **fields))


@pytest.mark.parametrize(
    ("gang", "nodes", "cause", "words"),
    [
        ([pods(1, 1)], [node("a", cordoned=True)], "no-matching-node", "1 node (cordoned)"),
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


def test_a_gpu_taint_is_a_doubt_for_a_template_and_an_obstacle_for_a_pod():
    tainted = node("a", taints=(Taint(GPU, "present", "NoSchedule"),))
    placement = placed([pods(1, 1)], tainted)
    assert placement.obstacle is None and "toleration" in placement.unchecked[0]
    assert placed([replace(pods(1, 1), is_template=False)], tainted).obstacle.cause == "no-matching-node"


def test_a_named_node_may_be_cordoned():
    assert placed([pods(2, 8, nodeName="a")], node("a", cordoned=True), node("b")).pods_placed == 1


def test_unseen_pods_leave_the_room_unknown():
    placement = placed([pods(1, 8)], node("a"), sees_pods=False)
    assert placement.unchecked and placement.pods_placed is None and placement.nodes[0].free_gpus is None


def test_only_volumes_that_may_be_tied_to_a_node_are_unchecked():
    assert placed([pods(1, 1, volumes=[{"name": "a", "persistentVolumeClaim": {}}])], node("a")).unchecked
    assert not placed([pods(1, 1, volumes=[{"name": "a", "emptyDir": {}}])], node("a")).unchecked


def test_blockers_are_few_and_free_enough_cpu_too():
    def job(name, node_name, gpus):
        instance = Instance(Pod("n", name, node=node_name), allocated=GpuCount(gpus))
        return Job(namespace="n", name=name, kind=GroupKind("", "Pod"), allocated=GpuCount(gpus), instances=(instance,))

    nodes = [
        node("a", 7, cpu=0, pods={("n", "small"): {GPU: 1, "cpu": 1}}),
        node("b", 6, cpu=0, pods={("n", "large"): {GPU: 2, "cpu": 32}}),
    ]
    idle = [job("small", "a", 1), job("large", "b", 2)]

    def chosen(gang):
        return {blocker.job.name for blocker in choose_blockers(roles_of([gang], nodes), nodes, idle)}

    assert chosen(pods(1, 8)) == {"small"}
    assert chosen(pods(1, 8, 16)) == {"large"}
    assert chosen(pods(2, 8)) == {"small", "large"}
    assert chosen(pods(2, 8, 16)) == set()


def submissions(content):
    return read_submissions(read_manifests(io.BytesIO(content)), GpuResources())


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
    assert (job.namespace, job.demands[0].count, job.demands[0].requests[GPU]) == ("nlp", 3, 2)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
BAD_FILES = {
    "no workload": b"kind: Service",
    "not YAML": b"a: [",
    "16 MiB": b" " * (MAX_BYTES + 1),
    "aliases": BOMB.encode(),
    "nest": b"a: " + b"[" * 100_000,
    "malformed": json.dumps({"apiVersion": "v1", "kind": "Pod", **template("many")}).encode(),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_manifest_is_refused_with_the_cause(cause):
    with pytest.raises(ManifestError, match=cause):
        submissions(BAD_FILES[cause])
