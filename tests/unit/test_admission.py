"""`fit -f` for what the API server, the quotas and the scheduler decide."""

import json

import pytest
import yaml

from kubectl_gputop.demo.objects import GPU, batch_job, make, node, pod, template
from tests.support import pick

NODE = node("n1", 8, 0)
FULL = [NODE, pod("b/holder", 8, "n1", 0)]


@pytest.fixture
def fit(over, tmp_path):
    def invoke(objects, *manifests):
        (tmp_path / "job.json").write_text("".join(map(json.dumps, manifests)))
        report = over(objects, f"fit -n a -o json -f {tmp_path / 'job.json'}", code=None).json
        return "yes" if report["fits"] else report["cause"]

    return invoke


def job(gpus=1, pods=1, **pod_spec):
    manifest = batch_job("a/train", gpus, 0, {"parallelism": pods})
    manifest["spec"]["template"]["spec"] |= pod_spec
    return manifest


def sized(**resources):
    return job(containers=[{"name": "main", "image": "trainer", "resources": resources}])


def quota(hard, **spec):
    return make("v1", "ResourceQuota", "a/q", 0, spec=spec, status={"hard": hard, "used": dict.fromkeys(hard, "0")})


def priority_class(name, value, **more):
    return make("scheduling.k8s.io/v1", "PriorityClass", name, 0, value=value, **more)


@pytest.mark.parametrize(
    ("hard", "expected"),
    [({"cpu": "2"}, "yes"), ({"limits.cpu": "2"}, "quota"), ({"requests.memory": "1Gi"}, "unknown")],
)
def test_requests_and_limits_are_charged_apart(fit, hard, expected):
    assert fit([NODE, quota(hard)], sized(limits={"cpu": "4", GPU: 1}, requests={"cpu": "2"})) == expected


@pytest.mark.parametrize(
    ("priority", "expected"), [("high", "quota"), ("low", "yes"), (None, "unknown"), ("typo", "refused")]
)
def test_a_quota_for_one_priority_class(fit, priority, expected):
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    limit = quota({f"requests.{GPU}": "4"}, scopeSelector={"matchExpressions": [scope]})
    cluster = [NODE, limit, priority_class("high", 9), priority_class("low", 1)]
    assert fit(cluster, job(8, priorityClassName=priority)) == expected


@pytest.mark.parametrize(
    ("priority", "expected"),
    [
        (priority_class("p", 1), "yes"),
        (priority_class("p", 0), "full"),
        (priority_class("p", 1, preemptionPolicy="Never"), "full"),
    ],
)
def test_the_scheduler_preempts_pods_of_a_lower_priority(fit, priority, expected):
    assert fit([*FULL, priority], job(priorityClassName="p")) == expected


@pytest.mark.parametrize(
    "sign",
    [
        {"labels": {"karpenter.sh/nodepool": "gpu"}},
        {"annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}},
    ],
)
def test_an_autoscaler_may_add_a_node(fit, sign):
    autoscaled = NODE | {"metadata": NODE["metadata"] | sign}
    assert (fit(FULL, job()), fit([autoscaled, FULL[1]], job()), fit([autoscaled], job())) == ("full", "unknown", "yes")


@pytest.mark.parametrize(
    ("bounds", "cpu", "expected"),
    [
        ({"max": {"cpu": "4"}}, {"limits": "4"}, "yes"),
        ({"max": {"cpu": "4"}}, {"limits": "5"}, "refused"),
        ({"min": {"cpu": "4"}}, {"limits": "3"}, "refused"),
        ({"maxLimitRequestRatio": {"cpu": "2"}}, {"limits": "5", "requests": "2"}, "refused"),
        ({"default": {"cpu": "1"}}, {"requests": "2"}, "refused"),
        ({"defaultRequest": {"cpu": "97"}}, {}, "too-large"),
    ],
)
def test_a_limit_range(fit, bounds, cpu, expected):
    limit_range = make("v1", "LimitRange", "a/sizes", 0, spec={"limits": [{"type": "Container", **bounds}]})
    manifest = sized(limits={GPU: 1, "cpu": cpu.get("limits")}, requests={"cpu": cpu.get("requests")})
    assert fit([NODE, limit_range], manifest) == expected


@pytest.mark.parametrize(
    ("level", "spec", "expected"),
    [
        ("baseline", {}, "yes"),
        ("baseline", {"hostIPC": True}, "unknown"),
        ("restricted", {}, "unknown"),
        ("privileged", {"hostIPC": True}, "yes"),
    ],
)
def test_pod_security_is_left_to_the_dry_run(fit, level, spec, expected):
    namespace = make("v1", "Namespace", "a", 0, labels={"pod-security.kubernetes.io/enforce": level})
    assert fit([NODE, namespace], job(**spec)) == expected


def test_what_is_missing_or_unknown_is_never_a_yes(fit):
    assert fit([NODE], job(0)) == "unknown"
    assert fit([NODE], job(quantumGate=True)) == "unknown"
    assert fit([NODE], job(schedulerName="yunikorn")) == "unknown"
    assert fit([NODE, make("v1", "Namespace", "default", 0)], job()) == "refused"
    specs = {"pytorchReplicaSpecs": {"Master": {"template": template(1)}}}
    assert fit([NODE], make("kubeflow.org/v1", "PyTorchJob", "a/train", 0, spec=specs)) == "refused"


SLIPS = {
    "under requests only": "resources: {requests: {nvidia.com/gpu: 1}}",
    "whole number": "resources: {limits: {nvidia.com/gpu: 0.5}}",
    "must be equal": "resources: {limits: {nvidia.com/gpu: 2}, requests: {nvidia.com/gpu: 1}}",
    "did you mean limits": "resources: {limit: {nvidia.com/gpu: 1}}",
    "belongs in resources": "resources: , limits: {nvidia.com/gpu: 1}",
    "belongs in limits": "resources: {limits: , nvidia.com/gpu: 1}",
    "command must be a list": "command: python train.py",
    "imagePullPolicy must be": "imagePullPolicy: always",
    "needs quotes": "args: [--epochs, 10]",
    "mounted, but not defined": "volumeMounts: [{name: data}]",
}
POD = "{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {{containers: [{{name: c, image: i, {}}}]}}}}"


@pytest.mark.parametrize("words", SLIPS)
def test_a_slip_is_named(over, tmp_path, words):
    (tmp_path / "pod.yaml").write_text(POD.format(SLIPS[words]))
    assert words in over([NODE], f"fit -f {tmp_path / 'pod.yaml'}", code=2).err


def test_what_kubectl_reads_is_read(over, tmp_path):
    text = POD.format("args: [=, 2026-02-30, 12:30], resources: {limits: {nvidia.com/gpu: 1, memory: }}")
    (tmp_path / "pod.yaml").write_text(text)
    assert over([NODE], f"fit -o json -f {tmp_path / 'pod.yaml'}").json["fits"]
    with pytest.raises(yaml.YAMLError):
        yaml.safe_load(text.replace("2026-02-30", "x"))


VOLCANO = "scheduling.volcano.sh/v1beta1"


@pytest.mark.parametrize(
    ("queue", "spec", "expected"),
    [
        ({}, {}, "too-large"),
        ({}, {"minAvailable": 2}, "yes"),
        ({}, {"minAvailable": 5}, "refused"),
        ({}, {"minAvailable": 2, "networkTopology": {"mode": "hard"}}, "unknown"),
        ({}, {"minAvailable": 2, "queue": "typo"}, "queued"),
        ({"status": {"state": "Closed"}}, {"minAvailable": 2}, "queued"),
        ({"spec": {"capability": {GPU: 7}}}, {"minAvailable": 2}, "queued"),
        ({"spec": {"parent": "small"}}, {"minAvailable": 2}, "queued"),
    ],
)
def test_volcano(fit, queue, spec, expected):
    def volcano_job(path, **more):
        return make("batch.volcano.sh/v1alpha1", "Job", path, 0, spec=more)

    small = make(VOLCANO, "Queue", "small", 0, spec={"capability": {GPU: 1}})
    cluster = [NODE, volcano_job("b/other"), small, make(VOLCANO, "Queue", "default", 0, **queue)]
    assert fit(cluster, volcano_job("a/train", tasks=[{"replicas": 4, "template": template(4)}], **spec)) == expected


@pytest.mark.parametrize(
    ("name", "limit", "expected"),
    [("team", 4, "yes"), ("team", 3, "queued"), ("team", -1, "yes"), ("other", 4, "queued")],
)
def test_kai(fit, name, limit, expected):
    queue = make("scheduling.run.ai/v2", "Queue", name, 0, spec={"resources": {"gpu": {"limit": limit, "quota": 0}}})
    manifest = job(4, schedulerName="kai-scheduler")
    manifest["metadata"]["labels"] = {"kai.scheduler/queue": "team"}
    assert fit([NODE, queue], manifest) == expected


def test_only_the_limits_on_pods_are_listed(over):
    quotas = over([NODE, quota({f"requests.{GPU}": "4", "secrets": "9"})], "fit -n a -o json").json["quotas"]
    assert [pick(limit, "kind", "name", "used", "limit") for limit in quotas] == [("ResourceQuota", "q", 0, 4)]


@pytest.mark.parametrize(("reason", "cpus", "code"), [("Deferred", 6, 0), ("Deferred", 7, 1), ("Infeasible", 86, 0)])
def test_a_pod_that_is_being_resized_takes_the_larger_request(over, reason, cpus, code):
    resized = pod("b/resized", {"cpu": "90"}, "n1", 0)
    resized["status"]["conditions"].append({"type": "PodResizePending", "status": "True", "reason": reason})
    resized["status"]["containerStatuses"][0]["resources"] = {"requests": {"cpu": "10"}}
    assert over([NODE, resized], f"fit --gpus 1 --cpu {cpus} -o json", code=code).json["fits"] is (code == 0)


def test_placeholders_take_room_but_are_no_jobs_and_a_native_gang_is_one(over):
    placeholder = pod("a/tg-1", 8, "n1", 0, annotations={"yunikorn.apache.org/placeholder": "true"})
    gang = [pod(f"a/rank-{rank}", 1, None, 0) for rank in range(2)]
    for member in gang:
        member["spec"]["schedulingGroup"] = {"podGroupName": "train"}
    assert [pick(item, "name", "requestedGpus") for item in over([NODE, placeholder, *gang]).items] == [("train", 2)]
    assert over([NODE, placeholder], "fit --gpus 1 -o json", code=1).json["cause"] == "full"
