"""Runs commands in turn, so that a slow minute of the machine hits all of them alike."""

import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass

# A child inherits its parent's peak memory, so a small process stands between.
_MEASURE = """
import os, sys, time
started = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
print(seconds, cpu_seconds, usage.ru_maxrss * 1024 / 1e6, os.waitstatus_to_exitcode(status))
"""


@dataclass
class Timing:
    """What a command cost. The CPU time is that of its own process, user and system, without the servers'."""

    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(commands: list[str], env: dict[str, str], rounds: int) -> dict[str, Timing]:
    """Return the median times and the highest memory of each, after one round of warming up."""
    runs: dict[str, list[Timing]] = {command: [] for command in commands}
    for _ in range(rounds + 1):
        for command in runs:
            launcher = [sys.executable, "-S", "-c", _MEASURE, *shlex.split(command)]
            done = subprocess.run(launcher, env=env, capture_output=True, text=True, check=True)
            seconds, cpu_seconds, megabytes, code = map(float, done.stdout.split())
            if done.stderr or code not in ((0, 1) if " check" in command else (0,)):
                raise RuntimeError(f"{command} did not answer in full (exit {code:g}): {done.stderr}")
            runs[command].append(Timing(seconds, cpu_seconds, megabytes))
    return {
        command: Timing(
            statistics.median(run.seconds for run in warm_runs),
            statistics.median(run.cpu_seconds for run in warm_runs),
            max(run.megabytes for run in warm_runs),
        )
        for command, (_, *warm_runs) in runs.items()
    }


def report(title: str, timings: dict[str, Timing], baselines: dict[str, str]) -> None:
    print(f"\n{title}\n\n| Command | CPU | Time | Memory | CPU ratio | Time ratio | Baseline |\n{'|---' * 7}|")
    for command, timing in timings.items():
        costs = f"{timing.cpu_seconds:.2f} s | {timing.seconds:.2f} s | {timing.megabytes:.0f} MB"
        ratios = "| |"
        if name := baselines.get(command):
            baseline = timings[name]
            ratios = (
                f"{timing.cpu_seconds / baseline.cpu_seconds:.2f} | {timing.seconds / baseline.seconds:.2f} | `{name}`"
            )
        print(f"| `{command}` | {costs} | {ratios} |", flush=True)
