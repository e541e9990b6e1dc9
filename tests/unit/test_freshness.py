"""The arithmetic on scrape intervals and clocks."""

import pytest

from kubectl_gputop.http.transport import steady_skew
from kubectl_gputop.metrics.prometheus.intervals import fresh_seconds_of


@pytest.mark.parametrize(("interval", "fresh"), [(5, 120), (60, 120), (61, 122), (300, 600), (400, 600)])
def test_a_sample_is_fresh_for_two_intervals_within_limits(interval, fresh):
    assert fresh_seconds_of([range(0, 1800, interval)]) == fresh


@pytest.mark.parametrize(
    ("sample_times", "fresh"),
    [
        ([[0]], 120),
        ([[0, 30, 270]], 120),
        ([[0, 30, 60], [600, 630]], 120),
        ([[0, 180, 900, 1080]], 360),
        ([[*range(0, 900, 15), *range(900, 1800, 180)]], 360),
    ],
)
def test_the_usual_recent_spacing_counts_and_not_a_gap(sample_times, fresh):
    assert fresh_seconds_of(sample_times) == fresh


@pytest.mark.parametrize(
    ("known", "measured", "skew"),
    [(0, 9.9, 0), (0, -10.2, -10), (10, 9.4, 10), (300, 300.8, 300), (300, 311, 311), (300, 4, 0)],
)
def test_a_clock_difference_ignores_noise(known, measured, skew):
    assert steady_skew(known, measured) == skew
