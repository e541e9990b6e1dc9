import re

import pytest

from kubectl_gputop.demo.objects import (
    GPU,
    batch_job,
    condition,
    deployment,
    finish,
    make,
    node,
    pod,
    pytorch_job,
    stamp,
    template,
)
from kubectl_gputop.model.control_plane_messages import says_never_admitted
from kubectl_gputop.model.explanations import Explanation
from kubectl_gputop.model.scheduling import Placement
from kubectl_gputop.scheduling import waiting

T = 1_700_000_000
JOB = batch_job("a/train", 8, T)


@pytest.fixture
def why(over, monkeypatch):
    def invoke(*objects, nodes=None):
        placement = Placement(obstacle=nodes, unchecked=("the nodes could not be read",))
        monkeypatch.setattr(waiting, "place_gang", lambda *_: placement)
        return over(objects, "why train -n a -o json", code=None).items[0]

    return invoke


def quota(resource, used, hard, **spec):
    status = {"hard": {resource: hard}, "used": {resource: used}}
    return make("v1", "ResourceQuota", "a/limits", T, spec=spec, status=status)


def event(subject, reason, message):
    about = {"kind": subject["kind"], **subject["metadata"]}
    fields = {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": stamp(T + 9)}
    return make("v1", "Event", "a/event", T, involvedObject=about, **fields)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        (quota(f"requests.{GPU}", "53", "60"), "quota"),
        (quota(f"requests.{GPU}", "52", "60"), "unknown"),
        (quota(f"limits.{GPU}", "0", "1"), "unknown"),
        (quota("pods", "3", "3", scopes=["NotTerminating"]), "quota"),
        (quota("pods", "3", "3", scopes=["Terminating"]), "unknown"),
    ],
)
def test_a_quota_holds_back_pods_in_its_scope_that_exceed_it(why, limit, cause):
    assert why(JOB, limit)["cause"] == cause


def test_existing_pods_are_not_charged_twice(why):
    objects = JOB, pod("a/train-0", 8, None, T, owner=JOB), quota(f"requests.{GPU}", "8", "8")
    answer = why(*objects, nodes=Explanation(cause="full", summary="No GPU is free."))
    assert answer["summary"].endswith("for 1 pod of 8 GPUs. No GPU is free.")


@pytest.mark.parametrize(("message", "cause"), [("exceeded quota: gpus, requested", "quota"), ("denied", "starting")])
def test_a_refusal_is_read_from_the_owners_event(why, message, cause):
    assert why(JOB, event(JOB, "FailedCreate", message))["cause"] == cause


@pytest.mark.parametrize(("version", "cohort"), [("v1beta1", "cohort"), ("v1beta2", "cohortName")])
def test_kueue_gives_the_position_and_the_headroom(why, version, cohort):
    api = f"kueue.x-k8s.io/{version}"
    job = batch_job("a/train", 8, T, {"suspend": True}, labels={"kueue.x-k8s.io/queue-name": "main"})
    flavor = {"name": "h100", "resources": [{"name": GPU, "nominalQuota": 16, "borrowingLimit": 2, "total": 12}]}
    spec = {cohort: "all", "namespaceSelector": {}, "resourceGroups": [{"flavors": [flavor]}]}
    lender = {cohort: "all", "resourceGroups": [{"flavors": [flavor]}]}
    answer = why(
        job,
        make(api, "Workload", "a/entry", T, owner=job, spec={"queueName": "main"}),
        make(api, "LocalQueue", "a/main", T, spec={"clusterQueue": "gpus"}),
        make(api, "ClusterQueue", "gpus", T, spec=spec, status={"flavorsReservation": [flavor]}),
        make(api, "ClusterQueue", "lender", T, spec=lender),
        make(api, "ResourceFlavor", "h100", T),
        make(f"visibility.{api}", "PendingWorkload", "a/entry", T, positionInClusterQueue=2),
    )
    assert answer["cause"] == "queued"
    assert all(part in answer["summary"] for part in ("position 3", "12 of 16 used, 8 more", "leaves it 6"))


def test_volcano_and_kai_hold_a_pod_group(why):
    member = pod("a/train-0", 8, None, T, owner=JOB)
    member["spec"]["schedulerName"] = "gang"
    api, spec = "scheduling.volcano.sh/v1beta1", {"queue": "q"}
    group = make(api, "PodGroup", "a/g", T, owner=JOB, spec=spec, status={"phase": "Pending"})
    queue = make(api, "Queue", "q", T, spec={"capability": {GPU: 8}}, status={"allocated": {GPU: 1}})
    assert "Volcano's queue q. Queue q has 1 of 8 used" in why(JOB, member, group, queue)["summary"]
    status = {"schedulingConditions": [{"reasons": [{"reason": "OverLimit"}]}]}
    group = make("scheduling.run.ai/v2alpha2", "PodGroup", "a/g", T, owner=JOB, spec=spec, status=status)
    assert why(JOB, member, group)["cause"] == "queued"


def test_a_suspended_job_and_a_gated_pod(why):
    assert why(batch_job("a/train", 8, T, {"suspend": True}))["cause"] == "suspended"
    gated = pod("a/train", 8, None, T)
    gated["spec"]["schedulingGates"] = [{"name": "example.org/hold"}]
    assert why(gated)["cause"] == "gated"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [("1 node(s) were unschedulable", "no-matching-node"), (f"1 Insufficient {GPU}", "unschedulable")],
)
def test_without_the_nodes_only_a_clear_message_names_a_cause(why, rest, cause):
    words = f"0/2 nodes are available: 1 node(s) had untolerated taint {{a: b}}, {rest}."
    answer = why(pod("a/train", 8, None, T, f"{words} preemption: 0/2 nodes are available."))
    assert (answer["cause"], answer["evidence"][0]["text"]) == (cause, words)
    assert ("No node has 8 free GPUs" in answer["summary"]) == (cause == "unschedulable")


@pytest.mark.parametrize(
    ("state", "words"),
    [("ImagePullBackOff", "image"), ("CreateContainerConfigError", "Secret"), ("ContainerCreating", "volume")],
)
def test_a_bound_pod_that_cannot_start(why, state, words):
    stuck = pod("a/train", 8, "n1", T)
    statuses = [{"name": "main", "state": {"waiting": {"reason": state}}}]
    stuck["status"] = {"phase": "Pending", "conditions": [condition("PodScheduled", T)], "containerStatuses": statuses}
    answer = why(stuck, event(stuck, "FailedMount", "no such claim"))
    assert answer["cause"] == "starting" and words in answer["summary"]


def test_a_rejected_pod_waits_but_a_crashed_one_does_not(why):
    member = pod("a/train-0", 8, "n1", T, owner=JOB)
    rejected = {**member, "status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}}
    assert "the kubelet rejected it" in why(JOB, rejected)["summary"]
    assert not why(JOB, finish(member, T + 5, 1))["summary"].startswith("Waiting")


def test_a_running_container_does_not_hide_one_that_cannot_start(why):
    stuck = pod("a/train", 8, "n1", T)
    stuck["status"]["phase"] = "Pending"
    stuck["status"]["containerStatuses"].append({"name": "data", "state": {"waiting": {"reason": "ErrImagePull"}}})
    assert "its image cannot be pulled" in why(stuck)["summary"]


@pytest.mark.parametrize(("uid", "cause"), [(JOB["metadata"]["uid"], "quota"), ("an-earlier-job", "unknown")])
def test_a_refusal_from_before_the_job_counts_only_with_its_uid(why, over, uid, cause):
    refusal = event(JOB, "FailedCreate", "exceeded quota: gpus") | {"lastTimestamp": stamp(T - 5)}
    refusal["involvedObject"]["uid"] = uid
    assert why(JOB, refusal)["cause"] == cause
    assert bool(over([JOB, refusal]).items[0]["reason"]) == (cause == "quota")


def test_a_template_with_a_malformed_demand_keeps_its_jobs_status(over):
    job, _ = pytorch_job("a/train", 8, [None], T)
    job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["nodeSelector"] = {"gpu": True}
    job["spec"]["runPolicy"] = {"suspend": True}
    result = over([job], "why train -n a -o json")
    assert (result.items[0]["cause"], result.warnings) == ("suspended", [])


def test_a_queue_whose_kind_is_not_served_is_not_said_to_be_missing(why):
    member = pod("a/train-0", 8, None, T, owner=JOB)
    member["spec"]["schedulerName"] = "volcano"
    group = make("scheduling.volcano.sh/v1beta1", "PodGroup", "a/g", T, owner=JOB, status={"phase": "Inqueue"})
    assert why(JOB, member, group)["cause"] == "unschedulable"


@pytest.mark.parametrize(("gpus", "code"), [(7, 0), (8, 1)])
def test_a_mistyped_fraction_elsewhere_does_not_hide_the_room_on_the_nodes(over, gpus, code):
    cluster = [node("n1", 8, T), pod("b/typo", 1, "n1", T, annotations={"gpu-fraction": "half"})]
    assert over(cluster, f"fit --gpus {gpus} -n a -o json", code=code).warnings == []


FULL = Explanation(cause="full", summary="No GPU is free.")


@pytest.mark.parametrize(
    ("reason", "message", "words"),
    [
        ("TriggeredScaleUp", "pod triggered scale-up: [{gpus 1->2}]", "is adding a node"),
        ("NotTriggerScaleUp", "pod didn't trigger scale-up: 1 max node group size reached", "will not add a node"),
        ("FailedScaleUp", "Node scale up failed: GCE out of resources", "could not add a node"),
        ("FailedScheduling", "Failed to schedule pod, all instance types exceed limits", "cannot add a node"),
    ],
)
def test_an_autoscalers_words_lead(why, reason, message, words):
    member = pod("a/train", 8, None, T, f"0/2 nodes are available: 2 Insufficient {GPU}.")
    answer = why(member, event(member, reason, message), nodes=FULL)
    assert answer["cause"] == "scaling" and answer["summary"].endswith(f"{words}: {message}. No GPU is free.")
    assert [fact["source"] for fact in answer["evidence"]] == ["scheduler", "autoscaler"]


@pytest.mark.parametrize(
    ("words", "nodes", "cause"),
    [
        ("1 node(s) had volume node affinity conflict", None, "unschedulable"),
        (f"1 node(s) didn't match pod affinity rules, 1 Insufficient {GPU}", None, "unschedulable"),
        ("pod has unbound immediate PersistentVolumeClaims", FULL, "unschedulable"),
        (f"2 Insufficient {GPU}", FULL, "full"),
    ],
)
def test_the_schedulers_words_lead_where_our_model_does_not_reach(why, words, nodes, cause):
    answer = why(pod("a/train", 8, None, T, f"0/2 nodes are available: {words}."), nodes=nodes)
    assert answer["cause"] == cause and (words in answer["summary"]) == (cause == "unschedulable")
    assert "No node has" not in answer["summary"]


@pytest.mark.parametrize(("scheduler", "cause"), [("volcanoo", "no-scheduler"), ("default-scheduler", "full")])
def test_a_scheduler_that_never_looks(why, scheduler, cause):
    member = pod("a/train", 8, None, T) | {"status": {"phase": "Pending"}}
    member["spec"]["schedulerName"] = scheduler
    answer = why(member, nodes=FULL)
    assert answer["cause"] == cause and (scheduler in answer["summary"]) == (cause == "no-scheduler")


@pytest.mark.parametrize(("nodes", "cause"), [(FULL, "full"), (None, "queued")])
def test_behind_a_volcano_queue_that_has_room_the_nodes_are_asked(why, nodes, cause):
    job = batch_job("a/train", 8, T)
    job["spec"]["template"]["spec"]["schedulerName"] = "volcano"
    api = "scheduling.volcano.sh/v1beta1"
    group = make(api, "PodGroup", "a/g", T, owner=job, spec={"queue": "q"}, status={"phase": "Pending"})
    overused = event(group, "Unschedulable", "resource in cluster is overused")
    assert why(job, group, make(api, "Queue", "q", T), overused, nodes=nodes)["cause"] == cause


@pytest.mark.parametrize(("old_gpus", "waits_for_itself"), [(8, True), (4, False)])
def test_a_rollout_that_waits_for_its_own_old_pod(over, old_gpus, waits_for_itself):
    top, *old = deployment("a/train", old_gpus, ["n1"], T)
    new = deployment("a/train", 8, [None], T + 9, revision="5b6c7")[1:]
    cluster = [node("n1", 8, T), pod("b/other", 8 - old_gpus, "n1", T), top, *old, *new]
    (answer,) = over(cluster, "why train -n a -o json").items
    assert answer["cause"] == "full" and ("waits for itself" in answer["summary"]) == waits_for_itself


def test_kuberays_refusal_is_quoted(why):
    head = {"headGroupSpec": {"template": template(8)}}
    ray = make("ray.io/v1", "RayCluster", "a/train", T, spec=head)
    answer = why(ray, event(ray, "FailedToCreateHeadPod", 'pods "x" is forbidden: violates PodSecurity'))
    assert answer["cause"] == "starting" and answer["summary"].endswith("violates PodSecurity.")


def test_an_eviction_begins_the_summary_of_the_wait_that_follows(why):
    urgent = pod("a/urgent", 8, "n1", T)
    preempted = event(pod("a/train-x7k2p", 8, "n1", T), "Preempted", f"Preempted by pod {urgent['metadata']['uid']}")
    answer = why(JOB, urgent, preempted, pod("a/train-b2c4d", 8, None, T + 10, owner=JOB), nodes=FULL)
    assert answer["cause"] == "full" and re.match(r"Preempted \w+ ago for job a/urgent\. Waiting", answer["summary"])


SMALL = "insufficient quota for cpu in flavor {}, request > maximum capacity (9 > 8)"
BUSY = "insufficient unused quota for cpu in flavor {}, 4 more needed"


@pytest.mark.parametrize(
    ("reasons", "may_shrink", "is_never"),
    [
        ([SMALL.format("a"), "flavor b doesn't match node affinity"], False, True),
        ([SMALL.format("a"), BUSY.format("a")], False, True),
        ([SMALL.format("a"), BUSY.format("b")], False, False),
        ([SMALL.format("a")], True, False),
    ],
)
def test_a_job_is_never_admitted_only_if_no_flavor_could_take_it(reasons, may_shrink, is_never):
    assert says_never_admitted(f"couldn't assign flavors to pod set main: {', '.join(reasons)}", may_shrink) is is_never
