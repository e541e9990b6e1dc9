"""Owners, `job --by`, and the causes that the job table gives without reading a log."""

import pytest

from kubectl_gputop.demo import objects
from kubectl_gputop.model.ownership import PLAIN_KEYS, PLATFORM_KEYS
from tests.support import DAY, HOUR, MINUTE, ago, gpu, gpus, node, pick, pod, pytorch, waiting

JUPYTER = "hub.jupyter.org/username"


def namespace(name, **meta):
    return objects.make("v1", "Namespace", name, ago(DAY), **meta)


@pytest.fixture
def owners(check):
    return lambda cluster, flags="": [job["owner"] for job in check(cluster, command=f"job -A {flags}").items]


@pytest.mark.parametrize("place", ["labels", "annotations"])
@pytest.mark.parametrize("key", [*PLATFORM_KEYS, *PLAIN_KEYS])
def test_each_key_names_the_owner(owners, key, place):
    assert owners([pod("a/train", 1, **{place: {key: "ada"}})]) == ["ada"]


def test_a_pods_platform_key_counts_before_the_jobs_plain_label_and_the_sites_key_before_both(owners):
    job = objects.batch_job("a/train", 1, ago(DAY), labels={"owner": "team"})
    cluster = [job, pod("a/train-1", 1, owner=job, annotations={JUPYTER: "ada", "example.com/by": "lin"})]
    assert (owners(cluster), owners(cluster, "--owner-key example.com/by")) == (["ada"], ["lin"])


def test_a_mangled_address_is_restored_and_no_owner_is_null(owners):
    argo = pod("a/first", 2, labels={"workflows.argoproj.io/creator-email": "ada.at.example.com"})
    assert owners([argo, pod("a/second", 1)]) == ["ada@example.com", None]


def test_a_kubeflow_profile_owns_its_namespaces_jobs(owners):
    profile = objects.make("kubeflow.org/v1", "Profile", "a", ago(DAY))
    assert owners([profile, namespace("a", annotations={"owner": "ada"}), pod("a/train", 1)]) == ["ada"]


@pytest.mark.parametrize("command", ["job", "idle"])
def test_owner_filters(check, command):
    cluster = [pod(f"a/{name}", 1, labels={"owner": name}) for name in ("ada", "lin")]
    lines = gpu("a/ada", duty=0) + gpu("a/lin", 1, duty=0)
    assert list(check(cluster, lines, f"{command} -A --owner Ada").named) == ["ada"]


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("owner", [("ada", 2, 4, 12, 0), (None, 1, 2, 2, 2)]),
        ("namespace", [("a", 2, 4, 12, 0), ("b", 1, 2, 2, 2)]),
        ("label=team", [("nlp", 1, 4, 4, 0), ("vision", 1, 2, 2, 2), (None, 1, 0, 8, 0)]),
        ("model", [("NVIDIA-H100-80GB-HBM3", 2, 6, 6, 2), (None, 1, 0, 8, 0)]),
    ],
)
def test_groups_add_up_to_the_total(check, by, expected):
    cluster = [
        node(),
        namespace("b", labels={"team": "vision"}),
        pod("a/train", 4, labels={"owner": "ada", "team": "nlp"}),
        pod("a/next", 8, None, labels={"owner": "ada"}),
        pod("b/notebook", 2),
    ]
    result = check(cluster, gpus("a/train", 4) + gpus("b/notebook", 2, first=4, duty=0), f"job -A --by {by}")
    keys = "name", "jobs", "allocatedGpus", "requestedGpus", "idleGpus"
    assert [pick(group, *keys) for group in result.items] == expected
    assert pick(result.json["totals"], *keys[1:]) == (3, 6, 14, 2)


def test_idle_gpus_without_samples_are_unknown(check):
    assert check([pod("a/train", 1)], command="job -A --by namespace").items[0]["idleGpus"] is None


@pytest.mark.parametrize("flags", ["--by colour", "--by label=", "train --by owner"])
def test_a_wrong_grouping_is_refused(check, flags):
    assert check([], command=f"job {flags}").code == 2


def test_a_job_that_was_killed_for_memory_says_so(check):
    job, master, worker = pytorch("a/train", 1, ["n1", "n2"])
    job["status"] = {"conditions": [objects.condition("Failed", ago(HOUR), message="1 replica failed")]}
    killed = objects.finish(worker, ago(HOUR + MINUTE), exit_code=137)
    killed["status"]["containerStatuses"][0]["state"]["terminated"]["reason"] = "OOMKilled"
    (listed,) = check([job, objects.finish(master, ago(HOUR), exit_code=1), killed], command="job -A --all").items
    assert "OOMKilled in train-worker-0; 1 replica failed" in listed["findings"][0]["message"]


def test_a_quota_and_a_missing_secret_come_from_events(check):
    job, stuck = objects.batch_job("a/refused", 2, ago(HOUR)), waiting(pod("a/stuck", 1), "ContainerCreating")
    del stuck["status"]["containerStatuses"][0]["state"]["waiting"]["message"]
    events = [
        objects.warning_event(job, "FailedCreate", 'Error creating: pods "x" is forbidden: exceeded quota: q', ago(9)),
        objects.warning_event(stuck, "FailedMount", 'secret "token" not found', ago(9)),
    ]
    jobs = check([job, stuck, *events], command="job -A").named
    assert jobs["refused"]["reason"] == "exceeded quota: q"
    assert 'secret "token" not found' in jobs["stuck"]["findings"][0]["message"]


def test_the_schedulers_words_on_preemption_are_dropped(check):
    words = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."
    pending = pod("a/train", 1, None, unschedulable=f"{words} preemption: 0/2 nodes are available: 2 No victims.")
    assert check([pending], command="job -A").items[0]["reason"] == words
