"""An exporter that serves the same page again and again does not make a job idle."""

import pytest

from tests.support import MINUTE, PREFIX, gpu, pod
from tests.unit.rules.kit import ids, status


def stands_still(older, newer=0):
    return lambda ago: 1e9 - (older if newer * MINUTE <= ago <= older * MINUTE else ago / MINUTE)


@pytest.mark.parametrize(
    ("energy", "is_idle"),
    [
        (stands_still(50), False),
        (stands_still(5), False),
        (stands_still(4), False),
        (stands_still(3), True),
        (stands_still(2), True),
        (stands_still(20, 10), False),
        (stands_still(15, 10), True),
        (0, True),
        (None, True),
    ],
)
def test_a_job_is_idle_only_while_its_energy_counter_moves(check, energy, is_idle):
    lines = gpu("a/train", duty=0, extra={PREFIX + "TOTAL_ENERGY_CONSUMPTION": energy})
    result = check([pod("a/train", 1)], lines, "check -n a --only job-idle")
    assert (ids(result), status(result, "job-idle") == "unknown") == ((["job-idle"], False) if is_idle else ([], True))
