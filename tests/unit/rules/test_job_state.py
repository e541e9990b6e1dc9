"""Findings that need only a job's Kubernetes objects."""

import pytest

from kubectl_gputop.demo import objects
from tests.support import HOUR, MINUTE, ago, node, pod, pytorch, waiting
from tests.unit.rules.kit import findings, ids

COMMAND = "check -n a --skip metrics-missing"


@pytest.mark.parametrize(("seconds", "expected"), [(599, []), (600, [("job-pending", "warning")])])
def test_a_job_may_wait_ten_minutes(check, seconds, expected):
    assert findings(check([pod("a/train", 1, None, age=seconds)], command=COMMAND)) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(599, []), (600, [("job-partial", "warning")])])
def test_a_job_may_wait_ten_minutes_for_its_last_pod(check, seconds, expected):
    assert findings(check(pytorch("a/train", 1, ["n1", None], age=seconds), command=COMMAND)) == expected


def test_a_suspended_job_is_information_at_once(check):
    job = objects.batch_job("a/train", 1, ago(1), {"suspend": True})
    assert findings(check([job], command=COMMAND)) == [("job-pending", "info")]


@pytest.mark.parametrize(
    ("terminating", "minutes", "expected"),
    [(False, 1, ["job-finished-holding"]), (True, 9, []), (True, 10, ["job-finished-holding"])],
)
def test_a_finished_jobs_pods_get_ten_minutes_to_terminate(check, terminating, minutes, expected):
    job, worker = pytorch("a/train", 1, ["n1"])
    job["status"] = {"conditions": [objects.condition("Succeeded", ago(minutes * MINUTE))]}
    if terminating:
        worker["metadata"]["deletionTimestamp"] = objects.stamp(ago(0))
    assert ids(check([job, worker], command=COMMAND)) == expected


@pytest.mark.parametrize(("reason", "expected"), [("CrashLoopBackOff", ["job-crash-loop"]), ("ContainerCreating", [])])
def test_a_crash_loop(check, reason, expected):
    assert ids(check([waiting(pod("a/train", 1, age=MINUTE), reason)], command=COMMAND)) == expected


def restarted(count, last_minutes, age_hours, run_minutes=100):
    member, ended_at = pod("a/train", 1, age=age_hours * HOUR), ago(last_minutes * MINUTE)
    times = {"startedAt": objects.stamp(ended_at - run_minutes * MINUTE), "finishedAt": objects.stamp(ended_at)}
    ending = {"terminated": {"exitCode": 137, "reason": "OOMKilled", **times}}
    member["status"]["containerStatuses"][0] |= {"restartCount": count, "lastState": ending}
    return member


@pytest.mark.parametrize(
    ("arguments", "is_restarting"),
    [((3, 59, 5), True), ((2, 5, 1), False), ((3, 61, 5), False), ((3, 5, 7), False), ((3, 5, 99, 59), True)],
)
def test_three_restarts_in_short_order_with_the_last_in_the_hour(check, arguments, is_restarting):
    assert ids(check([restarted(*arguments)], command=COMMAND)) == ["job-restarting"] * is_restarting


def test_why_gives_the_cause_of_the_last_restart(over):
    assert over([restarted(14, 17, 5)], "why train -n a -o json").items[0]["cause"] == "host-oom"


@pytest.mark.parametrize(("count", "expected"), [(3, ["job-restarting"]), (2, [])])
@pytest.mark.parametrize(
    ("api", "kind", "key"),
    [
        ("jobset.x-k8s.io/v1alpha2", "JobSet", "restarts"),
        ("batch.volcano.sh/v1alpha1", "Job", "retryCount"),
        ("batch/v1", "Job", "failed"),
    ],
)
def test_a_controller_counts_the_restarts_of_pods_that_it_replaces(check, api, kind, key, count, expected):
    job = objects.make(api, kind, "a/train", ago(HOUR), spec={"template": objects.template(1)}, status={key: count})
    assert ids(check([job, pod("a/train-0", 1, age=60, owner=job)], command=COMMAND)) == expected


@pytest.mark.parametrize(("count", "expected"), [(3, ["job-restarting"]), (2, [])])
def test_a_leader_worker_set_counts_them_in_events(check, count, expected):
    job = objects.make("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "a/llm", ago(99 * HOUR), spec={})
    event = objects.warning_event(job, "RecreateGroup", "recreating group 0", ago(60)) | {"count": count}
    assert ids(check([job, pod("a/llm-0", 1, age=60, owner=job), event], command=COMMAND)) == expected


GATE = "check train -n a --only job-* --skip job-low-duty -o json"


def test_a_job_that_has_not_started_does_not_pass_and_every_report_says_why(over):
    cluster = [node("n1", 4), pod("a/train", 8, None, age=5)]
    report = over(cluster, GATE, code=3).json
    assert "has not started" in report["doubts"][0] and report["explanation"]["cause"] == "too-large"
    for output in ("junit", "github", "markdown", "prometheus"):
        assert "too-large" in over(cluster, f"{GATE} -o {output}", code=3).out.replace("\\", "")


@pytest.mark.parametrize(
    ("reason", "age", "code"),
    [
        ("ImagePullBackOff", 5, 1),
        ("CreateContainerConfigError", 125, 1),
        ("CreateContainerConfigError", 100, 3),
        ("ContainerCreating", 125, 3),
    ],
)
def test_a_gate_stops_once_the_job_cannot_pass(over, reason, age, code):
    wait = "1h" if code == 1 else "1ms"
    report = over([waiting(pod("a/train", 1, age=age), reason)], f"{GATE} --wait {wait}", code=code).json
    assert report["explanation"]["cause"] == "starting"


@pytest.mark.parametrize(("crashed_ago", "code"), [(10, 1), (50, 3)])
def test_a_gate_forgives_a_crash_from_before_the_last_pod_was_up(over, crashed_ago, code):
    job, master, worker = pytorch("a/train", 1, ["n1", "n1"], age=30)
    ending = {"terminated": {"exitCode": 1, "finishedAt": objects.stamp(ago(crashed_ago))}}
    waiting(worker, "CrashLoopBackOff", "Running")["status"]["containerStatuses"][0]["lastState"] = ending
    assert ids(over([job, master, worker], f"{GATE} --wait 1ms", code=code)) == ["job-crash-loop"]


def test_only_rules_that_judged_something_count_as_checked(check):
    checks = check([pod("a/train", 1, None, age=5)], command=COMMAND).json["checks"]
    assert {entry["judged"] > 0 for entry in checks if entry["status"] == "passed"} == {True}
