"""`usage` over a week of 800 GPUs at one sample a minute, against one bare pass over the duty samples."""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.timing import measure, report
from kubectl_gputop.demo.objects import stamp
from lab.control_plane import ControlPlane
from lab.monitoring import Store, expose
from lab.weeks import Week


def time_usage(rounds: int, nodes: int = 100) -> None:
    """Time a week of about 5,000 pods, in jobs of four GPUs that last from one to twelve hours."""
    week = Week(
        seed=0,
        end=int(time.time()) // 60 * 60,
        nodes=nodes,
        gpus_per_node=8,
        step_minutes=1,
        job_hours=(1, 12),
        duplicated=False,
        other_pods=2 * nodes,
    )
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plane, store = ControlPlane(folder / "plane", stack, audit=False), Store(folder / "store", stack, [])
        expose(plane, "monitoring/prometheus-server", store.port)
        env = {"HOME": str(folder), "KUBECONFIG": str(plane.kubeconfig), "PATH": os.environ["PATH"]}
        # The second round adds kube-state-metrics' series to the exporter's.
        for basis, series in (
            ("the exporter", week.exporter_series()),
            ("kube-state-metrics", week.kube_state_series()),
        ):
            started = time.monotonic()
            store.load(series)
            print(f"\nLoaded the series of {basis} in {time.monotonic() - started:.0f} s.", flush=True)
            _time_periods(f"{nodes * 8} GPUs and {len(week.pods):,} pods, from {basis}", week, store, env, rounds)
        usage, events = (f"kubectl gputop {name} -A --since 24h --to {stamp(week.end)}" for name in ("usage", "events"))
        report("One day", measure([usage, events], env, rounds), {events: usage})


def _time_periods(title: str, week: Week, store: Store, env: dict[str, str], rounds: int) -> None:
    commands = {hours: f"kubectl gputop usage -A --since {hours}h --to {stamp(week.end)}" for hours in (168, 84)}
    timings = measure(list(commands.values()), env, rounds)
    report(title, timings, {commands[168]: commands[84]})
    for hours, command in commands.items():
        bare = statistics.median(_bare_pass(store, hours, week.end) for _ in range(rounds))
        print(
            f"{hours} hours take {timings[command].seconds / bare:.1f} times a bare pass of {bare:.2f} s.", flush=True
        )


def _bare_pass(store: Store, hours: int, end: int) -> float:
    """Time one query that is sent straight to Prometheus, so that no program's start-up pads the baseline."""
    started = time.perf_counter()
    store.call("/api/v1/query", query=f"count(count_over_time(DCGM_FI_DEV_GPU_UTIL[{hours}h]))", time=end)
    return time.perf_counter() - started
