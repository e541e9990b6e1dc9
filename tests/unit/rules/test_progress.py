"""Hung jobs, stragglers, and the training gate."""

import pytest

from tests.support import MINUTE, gpu, gpus, pod, until
from tests.unit.rules.kit import between, ids


@pytest.fixture
def hung(check):
    def invoke(duty=100, watts=100, minutes=20, stuck=4):
        lines = gpus("a/train", stuck, duty=duty, power=until(minutes * MINUTE, 500, watts))
        lines += gpus("a/train", 4 - stuck, first=stuck, duty=duty)
        return ids(check([pod("a/train", 4)], lines, "check -n a --only job-hung")) == ["job-hung"]

    return invoke


@pytest.mark.parametrize(
    ("setting", "found", "missed"), [("duty", 95, 94), ("watts", 199, 200), ("minutes", 10, 8), ("stuck", 3, 2)]
)
def test_the_thresholds_of_a_hang(hung, setting, found, missed):
    assert (hung(**{setting: found}), hung(**{setting: missed})) == (True, False)


@pytest.mark.parametrize(
    ("duty", "expected"),
    [(60, ["job-straggler"]), (61, []), (until(8 * MINUTE, 90, 0), ["job-straggler"]), (until(330, 90, 0), [])],
)
def test_a_straggler_lags_by_30_points_for_most_of_ten_minutes(check, duty, expected):
    lines = gpus("a/train", 3) + gpu("a/train", 3, duty=duty)
    assert ids(check([pod("a/train", 4)], lines, "check -n a --only job-straggler")) == expected


@pytest.mark.parametrize(
    ("duty", "code"),
    [(50, 0), (49, 1), (between(180, 120, 90, 0), 0), (between(150, 120, 90, 0), 1), (until(660, 90, 0), 1)],
)
def test_min_duty_must_be_held_for_a_minute_of_the_last_ten(check, duty, code):
    assert check([pod("a/train", 1)], gpu("a/train", duty=duty), "check train -n a --min-duty 50").code == code
