"""The ledger's chunks, and its arithmetic on intervals."""

import pytest

from kubectl_gputop.accounting import chunks
from kubectl_gputop.accounting.chunks import Grid, read_in_chunks
from kubectl_gputop.accounting.time_intervals import Measurement, coalesce, count_once, subtract
from kubectl_gputop.model.errors import HttpError
from kubectl_gputop.model.ledger import LedgerQuery
from kubectl_gputop.model.units import DAY, HOUR

WEEK = Grid.of(LedgerQuery(start=0, end=7 * DAY))


def read_week(is_refused):
    answered, refused, fractions = [], [], []

    def read(windows):
        if is_refused(windows):
            refused.append(windows)
            raise HttpError(422, "too many samples")
        answered.extend(windows)

    return read_in_chunks(WEEK, read, fractions.append), sorted(answered), refused, fractions


def test_refused_chunks_shrink_until_each_window_is_read_once():
    missing, answered, refused, fractions = read_week(lambda windows: len(windows) > 4)
    assert (missing, answered, fractions[-1]) == ([], list(WEEK.windows), 1)
    assert len(refused) <= chunks.MAX_FAILURES // 4


def test_a_window_that_is_always_refused_is_missing():
    assert read_week(lambda windows: 50 * HOUR in windows)[0] == [(49 * HOUR, 50 * HOUR)]


def test_a_long_hole_takes_a_bounded_number_of_requests():
    [(start, end)], answered, refused, _ = read_week(lambda windows: windows[0] <= 5 * DAY and windows[-1] > 3 * DAY)
    assert start <= 3 * DAY and end == 5 * DAY and answered[0] == HOUR
    assert len(refused) <= chunks.MAX_FAILURES


def test_a_store_that_refuses_everything_is_an_error():
    with pytest.raises(HttpError):
        read_week(lambda windows: True)


def test_copies_count_once_and_fill_each_others_gaps():
    copies = [Measurement(0, 20, 0.25), Measurement(10, 30, 0.75), Measurement(25, 40)]
    assert [measurement[:3] for measurement in count_once(copies)] == [
        (0, 10, 0.25),
        (10, 20, 0.5),
        (20, 25, 0.75),
        (25, 30, 0.75),
        (30, 40, None),
    ]


def test_neighbours_are_joined_only_within_a_bucket():
    measurements = [Measurement(0, 30, 1), Measurement(30, 40, 0, 1), Measurement(40, 50, 1)]
    assert coalesce(measurements, 40) == [Measurement(0, 40, 0.75, 0.25), Measurement(40, 50, 1)]
    assert coalesce(measurements, 40, cuts=[25]) == measurements
    assert len(coalesce(measurements, 40, cuts=[0, 45])) == 2


def test_what_is_subtracted_may_overlap_and_come_in_any_order():
    assert subtract([(0, 10)], [(6, 12), (2, 4), (3, 5)]) == [(0, 2), (5, 6)]
