"""Jobs whose GPUs only spin."""

import pytest

from tests.support import DAY, HOUR, MINUTE, gpus, pick, pod, pytorch, until, waiting
from tests.unit.rules.kit import between, findings, ids, spinning, status, working

HUNG, WAITING = [("job-hung", "warning")], [("job-hung", "info")]
TRAIN = "a/train"


@pytest.fixture
def judge(check):
    def invoke(lines, count=4, age=DAY, command="check -n a", **scraping):
        return check([pod(TRAIN, count, age=age)], lines, command, **scraping)

    return invoke


def idle_rank(seconds):
    return spinning(TRAIN, 1, seconds, duty=0, power=70, first=3)


@pytest.mark.parametrize(
    ("setting", "found", "missed"),
    [("seconds", 300, 210), ("duty", 95, 94), ("activity", 1, 2), ("power", 384, 386)],
)
def test_the_thresholds_of_a_spin(judge, setting, found, missed):
    results = [findings(judge(spinning(TRAIN, 4, **{"seconds": HOUR, setting: value}))) for value in (found, missed)]
    assert results == [HUNG, []]


def test_an_unknown_model_has_no_power_guard(judge):
    assert findings(judge(spinning(TRAIN, 4, HOUR, power=450, modelName="NVIDIA Z9000"))) == HUNG


def test_a_hang_is_dated(judge):
    (finding,) = judge(spinning(TRAIN, 4, 95 * MINUTE)).items
    assert "for 94m" in finding["message"]
    assert pick(finding["evidence"], "stuckGpus", "powerWatts") == (4, 120)


@pytest.mark.parametrize(("age", "expected"), [(11 * MINUTE, HUNG), (4 * MINUTE, [])])
def test_a_job_that_spins_from_its_first_minute(judge, age, expected):
    assert findings(judge(spinning(TRAIN, 4, DAY), age=age, history=age)) == expected


def test_one_working_gpu_clears_the_job(judge):
    assert ids(judge(spinning(TRAIN, 3, HOUR) + working(TRAIN, 1, first=3))) == []


@pytest.mark.parametrize(("stirring", "expected"), [(2, HUNG), (3, [])])
def test_one_sample_of_work_clears_a_job_only_on_more_than_half_of_its_gpus(judge, stirring, expected):
    lines = working(TRAIN, stirring, duty=100, activity=until(0, 0, 45), power=120)
    assert findings(judge(lines + spinning(TRAIN, 4 - stirring, HOUR, first=stirring))) == expected


@pytest.mark.parametrize(("minutes", "expected"), [(7, []), (11, WAITING), (19, WAITING), (21, HUNG)])
def test_a_rank_may_idle_for_20_minutes_while_the_others_spin(judge, minutes, expected):
    result = judge(spinning(TRAIN, 3, minutes * MINUTE) + idle_rank(minutes * MINUTE))
    assert findings(result) == expected
    assert all(finding["uuid"] == "GPU-n1-3" for finding in result.items)


def test_a_hang_hides_the_idleness_that_it_explains(judge):
    assert findings(judge(spinning(TRAIN, 2, HOUR) + spinning(TRAIN, 2, HOUR, duty=0, first=2))) == HUNG


def test_a_crash_loop_hides_the_hang_that_it_explains(check):
    job, first, second = pytorch(TRAIN, 2, ["n1", "n2"])
    lines = spinning(f"a/{first['metadata']['name']}", 2, HOUR)
    lines += spinning(f"a/{second['metadata']['name']}", 2, HOUR, duty=0, host="n2")
    assert ids(check([job, first, second], lines, "check -n a")) == ["job-hung"]
    crashing = waiting(second, "CrashLoopBackOff", "Running")
    assert ids(check([job, first, crashing], lines, "check -n a")) == ["job-crash-loop"]


@pytest.mark.parametrize(("before", "expected"), [(161, HUNG), (160, []), (120, [])])
def test_a_lone_gpu_needs_a_fall_in_power_too(judge, before, expected):
    lines = working(TRAIN, 1, duty=100, activity=0, power=until(30 * MINUTE, before, 120))
    assert findings(judge(lines, count=1)) == expected


@pytest.mark.parametrize(("watts", "minutes", "expected"), [(199, 20, HUNG), (200, 20, []), (100, 8, [])])
def test_without_memory_activity_power_must_fall_below_40_percent(judge, watts, minutes, expected):
    assert findings(judge(gpus(TRAIN, 4, duty=100, power=until(minutes * MINUTE, 500, watts)))) == expected


def test_without_memory_activity_or_power_the_rule_does_not_apply(judge):
    lines = gpus(TRAIN, 4, duty=100, power=None)
    assert status(judge(lines), "job-hung") == "skipped"
    assert judge(lines, command="check -n a --only job-hung").code == 3


@pytest.mark.parametrize("interval", [15, 60, 120, 180, 300])
def test_a_slow_scrape_neither_hides_a_hang_nor_makes_one(judge, interval):
    scraping = {"interval": interval, "age": DAY}
    assert findings(judge(spinning(TRAIN, 4, 45 * MINUTE), **scraping)) == HUNG
    assert judge(working(TRAIN, 4, duty=100), **scraping).code == 0


def test_a_gap_does_not_hide_a_hang(judge):
    lines = working(
        TRAIN, 4, **{name: between(360, 120, None, v) for name, v in [("duty", 100), ("activity", 0), ("power", 120)]}
    )
    assert findings(judge(lines)) == HUNG


def test_spinning_gpus_with_few_samples_are_not_passed(judge):
    result = judge(spinning(TRAIN, 4, DAY), history=4 * MINUTE, command="check -n a --only job-hung")
    assert (status(result, "job-hung"), result.code) == ("unknown", 3)


def test_idle_lists_a_hung_job_apart(judge):
    result = judge(spinning(TRAIN, 4, HOUR), command="idle -n a")
    assert (result.items, [job["name"] for job in result.json["hung"]]) == ([], ["train"])


def test_long_hangs_are_dated_together(check, history_queries):
    def queries_for(minutes):
        history_queries.clear()
        paths = {f"a/train-{length}": length for length in minutes}
        lines = [line for path, length in paths.items() for line in spinning(path, 2, length * MINUTE, first=length)]
        result = check([pod(path, 2, age=DAY) for path in paths], lines, "check -n a --only job-hung")
        assert [finding["message"].split()[5] for finding in result.items] == [f"{length - 1}m," for length in minutes]
        return len(history_queries)

    assert queries_for([95]) == queries_for([91, 95, 99])
