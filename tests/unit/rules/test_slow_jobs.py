"""Throttled GPUs, stragglers, and jobs that leave their GPUs underused."""

import pytest

from kubectl_gputop.model.devices import Metric
from tests.support import DAY, HOUR, MINUTE, PREFIX, gpu, gpus, pick, pod, until
from tests.unit.rules.kit import findings, ids, spinning, status, working

TRAIN = "a/train"


@pytest.fixture
def judge(check):
    def invoke(lines, count=4, flags="", age=DAY, **scraping):
        return check([pod(TRAIN, count, age=age)], lines, f"check -n a {flags}", **scraping)

    return invoke


def with_slow_gpu(**values):
    return working(TRAIN, 3, clock=2000) + working(TRAIN, 1, first=3, **{"clock": 1000, "power": 300} | values)


@pytest.mark.parametrize(
    ("found", "missed"),
    [
        ({"clock": 1499}, {"clock": 1500}),
        ({"clock": until(10 * MINUTE, 2000, 1000)}, {"clock": until(4 * MINUTE, 2000, 1000)}),
        ({"duty": 50}, {"duty": 49}),
        ({"clock": 1300, "power": 629}, {"clock": 1300, "power": 630}),
        ({"clock": 1199, "power": 700}, {"clock": 1200, "power": 700}),
    ],
)
def test_the_thresholds_of_throttling(judge, found, missed):
    results = [ids(judge(with_slow_gpu(**values), flags="--only gpu-throttled")) for values in (found, missed)]
    assert results == [["gpu-throttled"], []]


def test_a_throttled_gpu_comes_with_its_temperature_and_the_drivers_reason(judge):
    (finding,) = judge(with_slow_gpu(temp=83, extra={PREFIX + "CLOCKS_EVENT_REASONS": 64})).items
    assert pick(finding["evidence"], "clockMhz", "peerClockMhz", "temperatureCelsius") == (1000, 2000, 83)
    assert (finding["uuid"], finding["evidence"]["reasons"]) == ("GPU-n1-3", ["heat"])


@pytest.mark.parametrize(("duty", "is_asked"), [(49, False), (50, True), (until(20 * MINUTE, 90, 0), True)])
@pytest.mark.parametrize("flags", ["", "--only gpu-throttled"])
def test_the_low_clock_of_an_idle_gpu_needs_no_history_of_clocks(judge, history_queries, flags, duty, is_asked):
    judge(with_slow_gpu(duty=duty), flags=flags)
    assert any(query.metric is Metric.SM_CLOCK for query in history_queries) == is_asked


def test_gpus_of_another_model_are_no_peers(judge):
    assert ids(judge(with_slow_gpu(modelName="NVIDIA A100-SXM4-80GB"))) == []


def test_peers_that_wait_for_a_throttled_gpu_are_not_hung(judge):
    lines = spinning(TRAIN, 3, HOUR, activity=1) + spinning(TRAIN, 1, HOUR, activity=1, clock=400, first=3)
    assert ids(judge(lines)) == ["gpu-throttled"]


def test_throttling_is_skipped_without_clocks(judge):
    assert status(judge(gpus(TRAIN, 4)), "gpu-throttled") == "skipped"


@pytest.mark.parametrize(
    ("duty", "expected"),
    [(60, ["job-straggler"]), (61, []), (until(8 * MINUTE, 90, 0), ["job-straggler"]), (until(330, 90, 0), [])],
)
def test_a_straggler_lags_by_30_points_for_most_of_ten_minutes(judge, duty, expected):
    assert ids(judge(gpus(TRAIN, 3) + gpu(TRAIN, 3, duty=duty), flags="--only job-straggler")) == expected


@pytest.mark.parametrize("minutes", [8, 9, 14])
def test_a_rank_that_writes_a_checkpoint_is_no_straggler(judge, minutes):
    lines = spinning(TRAIN, 3, minutes * MINUTE) + spinning(TRAIN, 1, minutes * MINUTE, duty=0, first=3)
    assert ids(judge(lines, flags="--only job-straggler")) == []


def test_a_lagging_gpu_with_few_samples_is_not_passed(judge):
    result = judge(gpus(TRAIN, 3) + gpu(TRAIN, 3, duty=20), flags="--only job-straggler", history=3 * MINUTE)
    assert (status(result, "job-straggler"), result.code) == ("unknown", 3)


@pytest.mark.parametrize(
    ("duty", "age", "is_underused"),
    [(39, DAY, True), (40, DAY, False), (20, 30 * MINUTE, True), (20, 29 * MINUTE, False)],
)
def test_underused_is_below_40_percent_for_30_minutes(judge, duty, age, is_underused):
    result = judge(working(TRAIN, 4, duty=duty), age=age, flags="--fail-on warning")
    assert (findings(result), result.code) == ([("job-underused", "info")] * is_underused, 0)


@pytest.mark.parametrize(("duty", "pattern"), [(20, "steady"), (lambda ago: 0 if ago % 120 else 95, "bursts")])
def test_underuse_is_steady_or_in_bursts(judge, duty, pattern):
    assert judge(working(TRAIN, 4, duty=duty)).items[0]["evidence"]["pattern"] == pattern


@pytest.mark.parametrize("duty", [until(3 * MINUTE, 0, 95), until(8 * MINUTE, 95, 0)])
def test_a_job_that_has_just_started_or_stopped_is_not_underused(judge, duty):
    assert ids(judge(working(TRAIN, 4, duty=duty))) == []
