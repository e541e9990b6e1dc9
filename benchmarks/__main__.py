"""`make bench`, or `make bench ARGS='commands --rounds 3'` for a part."""

import argparse
import json
import os
import signal
import sys
import time
from pathlib import Path

from benchmarks.cluster import environment, large_cluster
from benchmarks.hosts import time_hosts
from benchmarks.latency import delayed
from benchmarks.live import finished_jobs, watch_top
from benchmarks.timing import measure, report
from benchmarks.usage import time_usage
from kubectl_gputop.demo import objects
from lab.control_plane import TOKENS, ControlPlane
from lab.tools import program

PARTS = ("commands", "why", "latency", "live", "finished", "small", "hosts", "usage")
ALL_PODS = "kubectl get pods -A"
BASELINES = {
    **{f"kubectl gputop {line}": ALL_PODS for line in ("job -A", "job -A --source none", "node", "device", "check -A")},
    "kubectl gputop job train-0-20 -n team-0": "kubectl get pods -n team-0",
}
COMMANDS = [*dict.fromkeys(BASELINES.values()), "kubectl get --raw /api/v1/pods", *BASELINES]


def time_with_latency(plane: ControlPlane, env: dict[str, str], rounds: int) -> None:
    slow = plane.folder / "slow.kubeconfig"
    slow.write_text(
        plane.kubeconfig.read_text().replace(f":{plane.port}", f":{delayed(plane.port, 0.05, plane.stack)}")
    )
    pairs = {command: baseline for command, baseline in BASELINES.items() if command.endswith(("job -A", "team-0"))}
    timings = measure([*pairs.values(), *pairs], env | {"KUBECONFIG": str(slow)}, rounds)
    report("1,000 nodes, 50 ms away", timings, pairs)


def time_contexts(plane: ControlPlane, env: dict[str, str], rounds: int) -> None:
    """Time three contexts that each lead to the cluster over a slow link of their own."""
    configs = [
        plane.config(
            {"token": TOKENS["admin"]}, name=name, server=f"https://127.0.0.1:{delayed(plane.port, 0.3, plane.stack)}"
        )
        for name in "abc"
    ]
    sections = {key: [config[key][0] for config in configs] for key in ("clusters", "users", "contexts")}
    (path := plane.folder / "contexts.kubeconfig").write_text(json.dumps(configs[0] | sections))
    one, three = (f"kubectl gputop job -n team-0 --contexts {names}" for names in ("a", "a,b,c"))
    report("Clusters 300 ms away", measure([one, three], env | {"KUBECONFIG": str(path)}, rounds), {three: one})


def time_why(plane: ControlPlane, env: dict[str, str], rounds: int) -> None:
    """Time a gang that needs two nodes more than are free, so that idle jobs have to be found."""
    words = "0/1000 nodes are available: 1000 Insufficient nvidia.com/gpu."
    created = plane.api.create(*objects.pytorch_job("team-0/pending", 8, [None] * 52, time.time() - 600, words))
    try:
        commands = dict.fromkeys(("kubectl gputop why pending -n team-0", "kubectl gputop fit -n team-0"), ALL_PODS)
        report("1,000 nodes, and a job that waits", measure([ALL_PODS, *commands], env, rounds), commands)
    finally:
        for manifest in reversed(created):
            plane.api.delete(manifest)


def time_large_cluster(parts: set[str], rounds: int) -> None:
    with large_cluster(10) as (plane, env):
        if "commands" in parts:
            report("1,000 nodes", measure(COMMANDS, env, rounds), BASELINES)
        if "why" in parts:
            time_why(plane, env, rounds)
        if "latency" in parts:
            time_with_latency(plane, env, rounds)
            time_contexts(plane, env, rounds)
        if "live" in parts:
            watch_top(plane, env, units=10, minutes=10)
        if "finished" in parts:
            with finished_jobs(plane, units=10, count=30_000):
                watch_top(plane, env, units=10, minutes=3, note=", with 30,000 finished Jobs")
        if "hold" in parts:
            print(f"export KUBECONFIG={env['KUBECONFIG']}", flush=True)
            signal.pause()


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks")
    parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)}; or hold, to leave the large cluster up")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--held", metavar="KUBECONFIG", help="only time the commands, on a cluster that hold keeps up")
    parser.add_argument("--bin", default=Path(sys.executable).parent, help="the folder of the kubectl-gputop to time")
    options = parser.parse_args()
    parts = set(options.parts or PARTS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["PATH"] = f"{options.bin}:{Path(program('kubectl')).parent}:{os.environ['PATH']}"
    if options.held:
        with environment(options.held) as env:
            report("The held cluster", measure(COMMANDS, env, options.rounds), BASELINES)
        return
    if "hosts" in parts:
        time_hosts(options.rounds)
    if "usage" in parts:
        time_usage(min(options.rounds, 3))
    if "small" in parts:
        with large_cluster(1) as (_, env):
            report("100 nodes", measure(COMMANDS, env, options.rounds), BASELINES)
    if parts - {"hosts", "small", "usage"}:
        time_large_cluster(parts, options.rounds)


main()
