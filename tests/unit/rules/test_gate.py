"""`check NAME --min-duty`, and jobs that have failed."""

import pytest

from kubectl_gputop.demo import objects
from tests.support import DAY, HOUR, MINUTE, ago, gpu, pod, pytorch, until
from tests.unit.rules.kit import between, findings, ids, spinning, working

TRAIN = "a/train"


@pytest.fixture
def gate(check):
    def invoke(lines, count=1, flags="", age=DAY, **scraping):
        return check([pod(TRAIN, count, age=age)], lines, f"check train -n a --min-duty 50 {flags}", **scraping)

    return invoke


def alternating(busy, out_of):
    """Never busy for a minute, since the samples are ten seconds apart."""
    return lambda seconds_ago: 99 if seconds_ago // 10 % out_of < busy else 0


def failed_job(seconds_ago):
    job, worker = pytorch(TRAIN, 1, ["n1"], age=2 * DAY)
    job["status"] = {"conditions": [objects.condition("Failed", ago(seconds_ago))]}
    worker["status"]["phase"] = "Failed"
    return [job, worker]


@pytest.mark.parametrize(
    ("duty", "code"),
    [(50, 0), (49, 1), (between(180, 120, 90, 0), 0), (between(150, 120, 90, 0), 1), (until(660, 90, 0), 1)],
)
def test_a_minute_at_the_duty_in_the_last_ten_passes(gate, duty, code):
    assert gate(gpu(TRAIN, duty=duty)).code == code


@pytest.mark.parametrize(("busy", "code"), [(2, 0), (1, 1)])
def test_a_bursty_job_passes_on_its_mean(gate, busy, code):
    assert gate(gpu(TRAIN, duty=alternating(busy, 3)), interval=10).code == code


def test_a_failure_gives_the_mean_and_not_the_last_sample(gate):
    (finding, *_) = gate(gpu(TRAIN, duty=alternating(1, 3)), interval=10).items
    assert "averaged 33% over the last 10m, and never held 50% for a minute" in finding["message"]


def test_every_gpu_must_pass(gate):
    (finding, *_) = gate(working(TRAIN, 3) + working(TRAIN, 1, duty=10, first=3), 4).items
    assert finding["id"] == "job-low-duty"
    assert "GPU 3 of train" in finding["message"]


@pytest.mark.parametrize(
    ("duty", "age", "code"),
    [
        (until(11 * MINUTE, 0, 99), DAY, 0),
        (until(9 * MINUTE, 0, 99), DAY, 1),
        (99, 21 * MINUTE, 0),
        (99, 19 * MINUTE, 1),
    ],
)
def test_hold_asks_for_the_mean_over_its_length(gate, duty, age, code):
    assert gate(gpu(TRAIN, duty=duty), flags="--hold 20m", age=age).code == code


def test_a_gap_in_the_hold_is_unknown(gate):
    assert gate(gpu(TRAIN, duty=between(900, 300, None, 99)), flags="--hold 20m").code == 3


@pytest.mark.parametrize(("gap_seconds", "code"), [(240, 0), (270, 3)])
def test_samples_must_cover_80_percent_of_the_hold(gate, gap_seconds, code):
    assert gate(gpu(TRAIN, duty=between(300 + gap_seconds, 330, None, 99)), flags="--hold 20m").code == code


@pytest.mark.parametrize(("age", "seconds"), [(DAY, HOUR), (DAY, 2 * MINUTE), (3 * MINUTE, DAY)])
def test_a_job_that_spins_fails_however_short_the_spin(gate, age, seconds):
    result = gate(spinning(TRAIN, 2, seconds), 2, age=age)
    assert (ids(result)[0], result.code) == ("job-low-duty", 1)


def test_a_gpu_without_samples_is_unknown(gate):
    assert gate(working(TRAIN, 1), 2).code == 3


def test_a_failed_job_fails_whatever_its_duty_was(check):
    result = check(failed_job(MINUTE), gpu("a/train-master-0"), "check train -n a --min-duty 50")
    assert (findings(result)[0], result.code) == (("job-failed", "error"), 1)


@pytest.mark.parametrize(("hours", "expected"), [(23, [("job-failed", "info")]), (25, [])])
def test_a_failure_of_the_last_day_is_information_for_a_namespace(check, hours, expected):
    result = check([*failed_job(hours * HOUR), pod("a/other", 1)], gpu("a/other"), "check -n a")
    assert (findings(result), result.code) == (expected, 0)
