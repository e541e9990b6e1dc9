from hypothesis import given
from hypothesis import strategies as st

from kubectl_gputop.analysis.timeseries import bridge_gaps, bucket_means, covered_seconds, latest_window
from kubectl_gputop.render.text import resampled

moments = st.lists(st.integers(0, 120).map(lambda n: 30 * n), unique=True).map(sorted)


@given(moments, moments)
def test_more_samples_never_cover_less_and_nothing_covers_more_than_the_window(some, more):
    fewer, all_of_them = ([(at, 0) for at in times] for times in (some, sorted({*some, *more})))
    assert 0 <= covered_seconds(fewer, 30, 0, 3600) <= covered_seconds(all_of_them, 30, 0, 3600) <= 3600


def test_a_slow_scrape_is_no_gap_and_a_long_silence_is():
    assert latest_window([(at, 1) for at in range(90, 1801, 90)], 30, 1800).complete
    assert not latest_window([(at, 1) for at in range(30, 1801, 30) if not 600 < at < 1100], 30, 1800).complete
    assert not latest_window([], 30, 1800).complete


def test_a_stretch_without_samples_is_unknown_in_a_plot():
    assert bucket_means([(30, 10), (60, 30), (180, 50)], 0, 180, 3) == (20, None, 50)
    assert bridge_gaps([None, 20, None, None, 50], 1) == (None, 20, 20, None, 50)


@given(st.lists(st.none() | st.floats(0, 100), min_size=1).map(tuple), st.integers(1, 200))
def test_a_resampled_plot_has_the_width_and_invents_nothing(values, width):
    known, plot = [value for value in values if value is not None], resampled(values, width)
    assert len(plot) == width
    assert all(min(known) - 1e-9 <= value <= max(known) + 1e-9 for value in plot if value is not None)
    assert any(value is not None for value in plot) == bool(known)
