"""These tests cover the plots and the findings on a job's page."""

import time

import pytest

from kubectl_gputop.model.jobs import Period
from kubectl_gputop.render.job_page import whole_findings
from kubectl_gputop.render.plots import history_plots
from kubectl_gputop.render.spans import plain
from kubectl_gputop.render.text import Cell


def drawn(width=78, seconds=1800, **series):
    period = Period(seconds=seconds, start=1e9, end=1e9 + seconds, **series)
    return [plain(line) for line in history_plots(period, width, 8)]


def test_a_fall_in_power_goes_from_the_top_row_to_the_bottom_row():
    lines = [line[52:] for line in drawn(power_watts=(690,) * 30 + (70,) * 30)]
    assert lines[1].startswith("700W┤") and lines[1][5] != " " and lines[1][24] == " "
    assert lines[5].startswith("  0W┤") and lines[5][5] == " " and lines[5][24] != " "


def test_zero_is_drawn_and_a_gap_is_not():
    bottom = drawn(duty_percent=(0,) * 20 + (None,) * 20 + (0,) * 20)[5]
    assert len(bottom[5:25].split()) == 2


def test_a_metric_without_samples_says_so_and_has_no_scale():
    text = "\n".join(drawn(duty_percent=(50, 50)))
    assert text.count("no samples") == 2 and "0W" not in text


@pytest.mark.parametrize("seconds", [1800, 21600])
def test_the_time_axis_runs_from_the_start_to_the_end(seconds):
    labels = drawn(seconds=seconds, duty_percent=(1, 2))[-1].split()
    assert labels[:2] == [time.strftime("%H:%M", time.localtime(moment)) for moment in (1e9, 1e9 + seconds)]


@pytest.mark.parametrize("width", [72, 80, 200])
@pytest.mark.parametrize("seconds", [60, 86400, 604800])
def test_the_plots_fit_their_room(width, seconds):
    lines = drawn(width, seconds, duty_percent=(0, 100), power_watts=(0, 1150))
    assert [len(line) for line in lines] == [width // 3 * 3] * 8


def test_a_finding_is_shown_whole_or_counted():
    findings = [Cell("word " * 19 + "end.")] * 2
    assert " ".join(map(plain, whole_findings(findings, 80, 4))) == " ".join(cell.text for cell in findings)
    *shown, note = map(plain, whole_findings(findings, 80, 3))
    assert " ".join(shown) == findings[0].text and "1 finding" in note


def test_the_slowest_gpu_is_drawn_below_a_mean_that_hides_it():
    mean = (98,) * 60
    assert drawn(duty_percent=mean)[5][5:25].isspace()
    title, *_, bottom, _, _ = drawn(duty_percent=mean, slowest_duty_percent=(0,) * 60)
    assert "slowest" in title and " " not in bottom[5:25]


def test_power_is_scaled_to_the_cards_rating_and_not_to_its_own_peak():
    lines = [line[52:] for line in drawn(power_watts=(70,) * 60, rated_watts=700)]
    assert lines[1].startswith("700W┤") and lines[1][5:].isspace()
