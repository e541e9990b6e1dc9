"""`make scorecard`: how many faults `check` finds in recorded GPU traces, and how many false alarms it raises."""

import argparse
import contextlib
import json
import math
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from lab import traces
from lab.api import Api, Json
from lab.control_plane import ControlPlane
from lab.monitoring import Monitoring, expose
from lab.trace_faults import Splicer, scraped_every_minute, without_memory_activity
from lab.traces import Replay, Run

HEALTHY = "Healthy cut"
KNOWN_MISS = "Slow rank with high duty"
# The rules look back an hour at first, and further only to date a fault.
_HISTORY_MINUTES = 65
# More would go stale before `check` has read them.
_TRIALS_AT_ONCE = 400
_PAUSE_SECONDS = 120
_IDLE_PERCENT = 5


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A run that is cut at `minute`, and the finding that `check` should give. `row` is its line in the scorecard."""

    row: str
    run: Run
    minute: float
    expected: str | None = None
    """None means no warning and no error at all, unless something is `forbidden`."""
    forbidden: str | None = None


class Outcome(NamedTuple):
    """The ids of the warnings and errors that `check` gave for a trial."""

    trial: Trial
    alarms: set[str]

    @property
    def is_right(self) -> bool:
        expected, forbidden = self.trial.expected, self.trial.forbidden
        if expected is None and forbidden is None:
            return not self.alarms
        return forbidden not in self.alarms and (expected is None or expected in self.alarms)

    def __str__(self) -> str:
        alarms = ", ".join(sorted(self.alarms)) or "nothing"
        return f"{self.trial.row}: {self.trial.run.name} at minute {self.trial.minute:g} gave {alarms}"


def pause_ends(run: Run) -> Iterator[float]:
    """Yield the last minute of each stretch of two minutes or more in which some GPU idles or touches no memory."""
    paused: dict[float, bool] = defaultdict(bool)
    for row in run.rows:
        paused[row.seconds] |= row.mem_util == 0 or (row.duty is not None and row.duty <= _IDLE_PERCENT)
    for is_pause, stretch in groupby(paused, key=paused.__getitem__):
        times = list(stretch)
        if is_pause and times[-1] - times[0] >= _PAUSE_SECONDS:
            yield times[-1] / 60


def healthy_cuts(runs: Iterable[Run]) -> Iterator[Trial]:
    for run in runs:
        if run.label == "healthy":
            for minute in sorted({*range(10, int(run.minutes) + 1, 10), *pause_ends(run), run.minutes}):
                # Some recordings have gaps, in which `check` rightly cannot tell.
                recent = (row for row in run.rows if minute * 60 - 45 <= row.seconds <= minute * 60)
                if len({row.gpu for row in recent if row.duty is not None}) == len(run.gpus):
                    yield Trial(row=HEALTHY, run=run, minute=minute)


def real_faults(runs: Iterable[Run]) -> Iterator[Trial]:
    for run in runs:
        fault, _, onset = run.label.partition("@")
        if fault == "hung":
            # One with an idle rank may be a checkpoint for 20 minutes, which is longer than those recordings.
            all_spin = all((row.duty or 0) > _IDLE_PERCENT for row in run.rows[-len(run.gpus) :])
            for minute in range(math.ceil(float(onset)) + 5, int(run.minutes) + 1) if all_spin else ():
                yield Trial(row="Real hang, each minute", run=run, minute=minute, expected="job-hung")
        elif fault == "idle" and run.minutes - float(onset) > 31:
            yield Trial(row="Real idle run", run=run, minute=run.minutes, expected="job-idle")
        elif fault == "partly-idle":
            yield Trial(row="Real partly idle run", run=run, minute=run.minutes, expected="job-partly-idle")


def _healthy(runs: Iterable[Run], min_gpus: int) -> list[Run]:
    return [run for run in runs if run.label == "healthy" and len(run.gpus) >= min_gpus]


def _at_end(row: str, run: Run, expected: str | None, forbidden: str | None = None) -> Trial:
    return Trial(row=row, run=run, minute=run.minutes, expected=expected, forbidden=forbidden)


def spliced_hangs(runs: Iterable[Run], splicer: Splicer) -> Iterator[Trial]:
    for run in _healthy(runs, min_gpus=2):
        yield _at_end("Hang", splicer.hang(run), "job-hung")
        yield _at_end("Hang from the first minute", splicer.hang_from_the_start(run), "job-hung")
        yield _at_end("Lost rank", splicer.lost_rank(run), "job-hung")


def spliced_slowdowns(runs: Iterable[Run], splicer: Splicer) -> Iterator[Trial]:
    for run in _healthy(runs, min_gpus=2):
        has_clocks = run.rows[-1].sm_clock_mhz is not None
        for share, words in ((0.5, "a half"), (0.2, "a fifth")):
            throttled = splicer.throttle(run, share)
            if has_clocks:
                yield _at_end(f"One GPU throttled to {words}", throttled, "gpu-throttled", "job-hung")
            else:
                yield _at_end("Throttled without clocks, not called hung", throttled, None, "job-hung")
        if len(run.gpus) >= 3:
            yield _at_end("Slow rank with low duty", splicer.slow_rank(run, 0.5), "job-straggler", "job-hung")
            yield _at_end(KNOWN_MISS, splicer.slow_rank(run, 1), "job-straggler", "job-hung")


def degraded(trials: Iterable[Trial], degrade: Callable[[Run], Run]) -> Iterator[Trial]:
    """Yield the same trials, each with its run cut first and then degraded."""
    for trial in trials:
        rows = tuple(row for row in trial.run.rows if row.seconds <= trial.minute * 60)
        run = degrade(replace(trial.run, rows=rows))
        yield replace(trial, run=run, minute=run.minutes)


def judge(api: Api, monitoring: Monitoring, trials: Sequence[Trial], check: Callable[[], Json]) -> list[Outcome]:
    """Replay all trials at once, each as a job. `check` returns the output of `check -n traces -o json`."""
    replays = [Replay(run=trial.run, minute=trial.minute, name=f"trial-{index}") for index, trial in enumerate(trials)]
    traces.publish(api, monitoring, replays, _HISTORY_MINUTES)
    report = check()
    # Silence means something only if the jobs were seen with fresh samples.
    hung = next(entry for entry in report["checks"] if entry["id"] == "job-hung")
    if any(warning["code"] != "metric-absent" for warning in report["warnings"]) or hung["status"] == "skipped":
        raise RuntimeError(f"check did not see every replay: {report['warnings']} {hung}")
    alarms = defaultdict(set)
    for finding in report["items"]:
        if finding["severity"] != "info":
            for job in finding["jobs"]:
                alarms[job["name"]].add(finding["id"])
    return [Outcome(trial, alarms[replay.name]) for trial, replay in zip(trials, replays, strict=True)]


def _scenes(runs: Sequence[Run], only_recorded: bool) -> dict[str, list[Trial]]:
    if only_recorded:
        return {"As recorded": [*healthy_cuts(runs), *real_faults(runs)]}
    splicer = Splicer()
    basics = [*healthy_cuts(runs), *real_faults(runs), *spliced_hangs(runs, splicer)]
    scenes = {"As recorded, with faults as mean values": [*basics, *spliced_slowdowns(runs, splicer)]}
    for splicer in (Splicer(seed=1, jitter=0.1, samples="alternating"), Splicer(seed=2, jitter=0.05, samples="random")):
        trials = [*spliced_hangs(runs, splicer), *spliced_slowdowns(runs, splicer)]
        scenes[f"Faults as {splicer.samples} samples of work and spin, with {splicer.jitter:.0%} jitter"] = trials
    scenes["Scraped every minute"] = list(degraded(basics, scraped_every_minute))
    scenes["Without memory activity"] = list(degraded(basics, without_memory_activity))
    return scenes


def _print_scores(title: str, outcomes: Sequence[Outcome], verbose: bool) -> None:
    by_row = defaultdict(list)
    for outcome in outcomes:
        by_row[outcome.trial.row].append(outcome)
    print(title)
    for row, scored in by_row.items():
        right, runs = sum(outcome.is_right for outcome in scored), {outcome.trial.run.name for outcome in scored}
        score = f"{len(scored) - right} false alarms in" if row == HEALTHY else f"{right} of"
        print(f"  {row:44}{score} {len(scored)} (runs: {len(runs)})")
    for outcome in outcomes:
        if verbose and not outcome.is_right:
            print(f"    {outcome}")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab.scorecard", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="folders of traces, as lab/traces.py describes them")
    parser.add_argument("--recorded", action="store_true", help="leave out spliced faults and degraded scrapes")
    parser.add_argument("--verbose", action="store_true", help="name each miss and each false alarm")
    options = parser.parse_args()
    runs = [run for folder in options.folders for run in traces.load_runs(folder).values()]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gputop-scorecard-")))
        plane, monitoring = ControlPlane(folder, stack, audit=False), Monitoring(folder / "prometheus", stack)
        expose(plane, "monitoring/prometheus-server", monitoring.port, keep=True)

        def check() -> Json:
            command = [sys.executable, "-m", "kubectl_gputop", "check", "-n", traces.NAMESPACE, "-o", "json"]
            environment = {"HOME": str(folder), "KUBECONFIG": str(plane.kubeconfig)}
            report: Json = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE).stdout)
            return report

        for title, trials in _scenes(runs, options.recorded).items():
            outcomes = []
            for first in range(0, len(trials), _TRIALS_AT_ONCE):
                outcomes += judge(plane.api, monitoring, trials[first : first + _TRIALS_AT_ONCE], check)
                plane.api.clear()
                monitoring.clear()
            _print_scores(title, outcomes, options.verbose)


if __name__ == "__main__":
    main()
