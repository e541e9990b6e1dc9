"""`make bench`, or `make bench ARGS='commands --rounds 3'` for a part."""

import argparse
import os
import signal
import sys
from pathlib import Path

from benchmarks.cluster import large_cluster
from benchmarks.timing import measure, report
from lab.tools import program

ALL_PODS = "kubectl get pods -A"
BASELINES = {
    "kubectl gputop job -A": ALL_PODS,
    "kubectl gputop job train-0-20 -n team-0": "kubectl get pods -n team-0",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks")
    parser.add_argument("parts", nargs="*", help="commands; or hold, to leave the cluster up")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    parts = arguments.parts or ["commands"]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{Path(program('kubectl')).parent}:{os.environ['PATH']}"
    commands = [*dict.fromkeys(BASELINES.values()), "kubectl get --raw /api/v1/pods", *BASELINES]
    with large_cluster(10) as (_, env):
        if "commands" in parts:
            report("1,000 nodes", measure(commands, env, arguments.rounds), BASELINES)
        if "hold" in parts:
            print(f"export KUBECONFIG={env['KUBECONFIG']}", flush=True)
            signal.pause()


main()
