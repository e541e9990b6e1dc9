from hypothesis import given
from hypothesis import strategies as st

from kubectl_gputop.analysis.timeseries import bridge_gaps, bucket_means, covered_seconds, latest_window

moments = st.lists(st.integers(0, 120).map(lambda n: 30 * n), unique=True).map(sorted)


@given(moments)
def test_samples_cover_no_more_than_the_window(times):
    assert 0 <= covered_seconds([(time, 0) for time in times], 30, 0, 3600) <= 3600


@given(st.sampled_from([30, 60, 120, 180, 300]))
def test_a_steady_scrape_covers_the_whole_window(interval):
    assert covered_seconds([(time, 0) for time in range(interval, 3601, interval)], 30, 0, 3600) == 3600


def test_a_slow_scrape_is_no_gap_and_a_long_silence_is():
    assert latest_window([(at, 1) for at in range(90, 1801, 90)], 30, 1800).complete
    assert not latest_window([(at, 1) for at in range(30, 1801, 30) if not 600 < at < 1100], 30, 1800).complete
    assert not latest_window([], 30, 1800).complete


def test_a_stretch_without_samples_is_unknown_in_a_plot():
    assert bucket_means([(30, 10), (60, 30), (180, 50)], 0, 180, 3) == (20, None, 50)
    assert bridge_gaps([None, 20, None, None, 50], 1) == (None, 20, 20, None, 50)
