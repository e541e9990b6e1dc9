import pytest

from kubectl_gputop.demo.objects import GPU, batch_job, condition, finish, make, node, pod, pytorch_job, stamp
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
    spec = {cohort: "all", "resourceGroups": [{"flavors": [flavor]}]}
    answer = why(
        job,
        make(api, "Workload", "a/entry", T, owner=job, spec={"queueName": "main"}),
        make(api, "LocalQueue", "a/main", T, spec={"clusterQueue": "gpus"}),
        make(api, "ClusterQueue", "gpus", T, spec=spec, status={"flavorsReservation": [flavor]}),
        make(f"visibility.{api}", "PendingWorkload", "a/entry", T, positionInClusterQueue=2),
    )
    assert answer["cause"] == "queued"
    assert all(part in answer["summary"] for part in ("position 3", "12 of 16 used, 8 more", "borrow only 2"))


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
    ("rest", "cause"), [("1 node(s) were unschedulable", "no-matching-node"), (f"1 Insufficient {GPU}", "unknown")]
)
def test_without_the_nodes_only_a_clear_message_names_a_cause(why, rest, cause):
    words = f"0/2 nodes are available: 1 node(s) had untolerated taint {{a: b}}, {rest}."
    answer = why(pod("a/train", 8, None, T, f"{words} preemption: 0/2 nodes are available."))
    assert (answer["cause"], answer["evidence"][0]["text"]) == (cause, words)
    assert "the nodes could not be read" in answer["summary"]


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
    assert why(JOB, member, group)["cause"] == "unknown"


@pytest.mark.parametrize(("gpus", "code"), [(7, 0), (8, 1)])
def test_a_mistyped_fraction_elsewhere_does_not_hide_the_room_on_the_nodes(over, gpus, code):
    cluster = [node("n1", 8, T), pod("b/typo", 1, "n1", T, annotations={"gpu-fraction": "half"})]
    assert over(cluster, f"fit --gpus {gpus} -n a -o json", code=code).warnings == []
