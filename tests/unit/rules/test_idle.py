"""Wholly and partly idle jobs."""

import pytest

from tests.support import DAY, HOUR, MINUTE, gpu, gpus, pick, pod, until
from tests.unit.rules.kit import between, ids, status

COMMAND = "check -n a --only job-idle,job-partly-idle"


@pytest.fixture
def judge(check):
    def invoke(duty, flags="", age=DAY):
        return check([pod("a/train", 1, age=age)], gpu("a/train", duty=duty), f"{COMMAND} {flags}")

    return invoke


@pytest.mark.parametrize(
    ("duty", "flags", "expected"), [(5, "", ["job-idle"]), (6, "", []), (6, "--below 6", ["job-idle"])]
)
def test_idle_is_at_or_below_five_percent(judge, duty, flags, expected):
    assert ids(judge(duty, flags)) == expected


@pytest.mark.parametrize(("busy_samples", "expected"), [(3, ["job-idle"]), (4, [])])
def test_five_percent_of_the_samples_may_be_busy(judge, busy_samples, expected):
    assert ids(judge(between(900 + 30 * (busy_samples - 1), 900, 100, 0))) == expected


@pytest.mark.parametrize(("minutes", "expected"), [(27, []), (30, ["job-idle"])])
def test_it_must_be_idle_for_30_minutes(judge, minutes, expected):
    assert ids(judge(until(minutes * MINUTE, 90, 0))) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(1799, []), (1800, ["job-idle"])])
def test_the_pod_must_be_as_old_as_the_window(judge, seconds, expected):
    assert ids(judge(0, age=seconds)) == expected


def test_a_busy_latest_sample_clears_it(judge):
    result = judge(until(0, 0, 90))
    assert (ids(result), status(result, "job-idle")) == ([], "passed")


@pytest.mark.parametrize(("gap_minutes", "expected"), [(5, (["job-idle"], 0)), (7, ([], 3))])
def test_samples_must_cover_80_percent_of_the_window(judge, gap_minutes, expected):
    result = judge(between(600 + gap_minutes * MINUTE, 630, None, 0))
    assert (ids(result), result.code) == expected


@pytest.mark.parametrize(("idle", "expected"), [(1, []), (2, ["job-partly-idle"]), (4, ["job-idle"])])
def test_partly_idle_is_at_least_half(check, idle, expected):
    lines = gpus("a/train", idle, duty=0) + gpus("a/train", 4 - idle, first=idle)
    assert ids(check([pod("a/train", 4)], lines, COMMAND)) == expected


@pytest.mark.parametrize(("is_shared", "expected"), [(False, ["job-partly-idle"]), (True, [])])
def test_a_shared_gpu_does_not_make_a_job_partly_idle(check, is_shared, expected):
    lines = gpu("a/train", 0, duty=0) + gpu("a/train", 1) + gpu("a/other", 0 if is_shared else 2, duty=0)
    result = check([pod("a/train", 2), pod("a/other", 1)], lines, "check -n a --only job-partly-idle")
    assert ids(result) == expected


@pytest.mark.parametrize(("minutes", "listed"), [(26, False), (34, True)])
def test_work_in_the_last_30_minutes_clears_a_long_window(check, minutes, listed):
    lines = gpu("a/train", duty=between((minutes + 10) * MINUTE, minutes * MINUTE, 90, 0))
    assert bool(check([pod("a/train", 1)], lines, "idle -n a --for 12h", history=13 * HOUR).items) is listed


@pytest.mark.parametrize(("gap_minutes", "at_least"), [(8, False), (14, True)])
def test_idleness_is_traced_across_a_gap_of_ten_minutes(check, gap_minutes, at_least):
    def duty(ago):
        return 90 if ago > 100 * MINUTE else None if 50 * MINUTE < ago <= (50 + gap_minutes) * MINUTE else 0

    (job,) = check([pod("a/train", 1)], gpu("a/train", duty=duty), "idle -n a").items
    assert pick(job, "idleAtLeast", "idleSeconds") == (at_least, pytest.approx(3000 if at_least else 6000, abs=130))
