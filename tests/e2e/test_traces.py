"""`check` finds the faults in recorded training runs, and stays quiet on the healthy ones."""

import pytest

from lab import scorecard, traces
from lab.trace_faults import Splicer, without_memory_activity
from lab.traces import Replay
from tests.support import conformance_data


@pytest.fixture(scope="module")
def runs():
    return list(traces.load_runs(conformance_data("traces")).values())


@pytest.fixture
def mistakes(api, prometheus, gputop):
    """Replays the trials at once, and describes those that `check` got wrong."""

    def replay(trials):
        assert trials
        outcomes = scorecard.judge(api, prometheus, trials, lambda: gputop.json("check -n traces", code=None).json)
        return [str(outcome) for outcome in outcomes if not outcome.is_right]

    return replay


def test_no_cut_of_a_healthy_run_gives_a_warning_or_an_error(runs, mistakes):
    assert mistakes(list(scorecard.healthy_cuts(runs))) == []


def test_a_checkpoint_is_no_straggler_where_memory_activity_is_not_exported(runs, mistakes):
    pauses = [cut for cut in scorecard.healthy_cuts(runs) if cut.run.name == "a100x4-reward" and cut.minute > 100]
    assert mistakes(list(scorecard.degraded(pauses, without_memory_activity))) == []


def test_the_real_hang_and_the_partly_idle_run_are_found(runs, mistakes):
    trials = list(scorecard.real_faults(runs))
    first_minutes = {trial.expected: trial.minute for trial in reversed(trials)}
    assert first_minutes["job-hung"] == 8 and "job-partly-idle" in first_minutes
    assert mistakes(trials) == []


def test_the_real_hang_fails_the_gate_that_the_same_program_passes_when_healthy(runs, api, prometheus, gputop):
    by_name = {run.name: run for run in runs}
    hangs = [Replay(run=by_name["a6000x8-hang"], minute=minute, name=f"hung-{minute}") for minute in (5, 13)]
    traces.publish(api, prometheus, [*hangs, Replay(run=by_name["a6000x8-bursty"], minute=13, name="healthy")])
    for hang in hangs:
        findings = gputop.json(f"check {hang.name} -n traces --min-duty 50", code=1).items
        assert ("job-low-duty", "error") in [(finding["id"], finding["severity"]) for finding in findings]
    assert gputop.json("check healthy -n traces --min-duty 50").json["verdict"] == "passed"


def test_spliced_faults_are_found_and_no_slow_job_is_called_hung(runs, mistakes):
    trials = [
        *scorecard.spliced_hangs(runs, Splicer(jitter=0.1)),
        *scorecard.spliced_slowdowns(runs, Splicer(samples="averaged")),
        *scorecard.spliced_slowdowns(runs, Splicer(samples="alternating")),
    ]
    assert mistakes([trial for trial in trials if trial.row != scorecard.KNOWN_MISS]) == []


def test_the_runs_on_which_earlier_rules_failed(mistakes):
    names = "a100x4-prorag-c667a", "rtx4090x1-carspaper-2d40f", "rtx3090x8-unsupervised-fd911"
    runs = list(traces.load_runs(conformance_data("more-traces"), names).values())
    assert len(runs) == 3 and mistakes([*scorecard.healthy_cuts(runs), *scorecard.real_faults(runs)]) == []


def test_why_describes_recorded_runs(runs, api, prometheus, gputop):
    cuts = {
        "a100x8-agent-rl": (60, "in bursts"),
        "h100nvlx2-debugger": (20, "no work"),
        "a40x4-zero3": (20, "steadily"),
    }
    traces.publish(
        api, prometheus, [Replay(run=run, minute=cuts[run.name][0], name=run.name) for run in runs if run.name in cuts]
    )
    for name, (_, words) in cuts.items():
        assert words in gputop.json(f"why {name} -n traces").items[0]["summary"]
