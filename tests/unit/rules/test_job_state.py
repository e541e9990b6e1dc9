"""Findings that need only a job's Kubernetes objects."""

import pytest

from kubectl_gputop.demo import objects
from tests.support import MINUTE, ago, pod, pytorch, waiting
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
