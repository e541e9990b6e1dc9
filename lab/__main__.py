"""`make lab`: the demo's cluster, or recorded GPU traces, on real servers until Ctrl-C."""

import argparse
import contextlib
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from kubectl_gputop.demo.scenario import Scenario
from lab import bundles, traces
from lab.control_plane import ControlPlane
from lab.kubelet import serve_logs
from lab.monitoring import Monitoring, as_renamed, expose
from lab.remote_write import STALE, TimeSeries
from lab.simulated import container_lines, demo_history, lines_of
from lab.tools import HOME, UnavailableError, program

# By then the rules' ten-minute windows are full.
_DEFAULT_MINUTE = 15
_SCRAPED_SECONDS = 9000


def parse_arguments() -> list[traces.Replay] | bundles.Bundle:
    """Return the bundle or the replays that the command line asks for. Without either, the demo is shown."""
    parser = argparse.ArgumentParser(prog="python -m lab", description=__doc__)
    parser.add_argument("--traces", type=Path, metavar="FOLDER", help="replay these runs in place of the demo's jobs")
    parser.add_argument(
        "--minute",
        type=float,
        metavar="N",
        help=f"start at this minute of each run ({_DEFAULT_MINUTE}), or at the end of a shorter run",
    )
    parser.add_argument("--run", nargs="+", action="extend", metavar="NAME", help="replay only these runs")
    parser.add_argument("--bundle", type=Path, metavar="FILE", help="replay a file of `doctor --bundle`")
    options = parser.parse_args()
    if options.bundle:
        try:
            return bundles.read_bundle(options.bundle)
        except bundles.BundleError as error:
            parser.error(str(error))
    return _replays(parser, options)


def _replays(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[traces.Replay]:
    if options.traces is None:
        if options.run or options.minute is not None:
            parser.error("--minute and --run need --traces")
        return []
    minute = _DEFAULT_MINUTE if options.minute is None else options.minute
    if not minute >= 0:
        parser.error("--minute must be 0 or more")
    try:
        runs = traces.load_runs(options.traces)
    except (OSError, KeyError, TypeError, ValueError) as error:
        parser.error(f"cannot read the traces in {options.traces}: {type(error).__name__}: {error}")
    if not runs:
        parser.error(f"{options.traces / 'SOURCES.tsv'} lists no runs")
    names = list(dict.fromkeys(options.run or runs))
    if unknown := [name for name in names if name not in runs]:
        parser.error(f"no run is called {unknown[0]}. The runs are {', '.join(runs)}")
    return [traces.Replay(run=runs[name], minute=min(minute, runs[name].minutes), name=name) for name in names]


def publish_demo(plane: ControlPlane, monitoring: Monitoring, stack: contextlib.ExitStack) -> list[TimeSeries]:
    """Return the last samples of the series of kube-state-metrics that go on."""
    scenario = Scenario(time.time())
    kinds = {(manifest["apiVersion"], manifest["kind"]) for manifest in scenario.objects}
    plane.api.define(*((api_version, kind) for api_version, kind in kinds if "." in api_version))
    plane.api.create(*scenario.objects)
    logs = {f"{namespace}/{name}/main": log for (namespace, name), log in scenario.logs.items()}
    for node in {gpu.node for gpu in scenario.gpus}:
        serve_logs(plane, node, lambda container, previous: logs.get(container, ""), stack)
    monitoring.advancing = True
    monitoring.publish(
        lines_of(scenario.gpus, time.time()), [*container_lines(scenario)], history=_SCRAPED_SECONDS, step=90
    )
    night = demo_history(scenario)
    monitoring.write(kube_state := list(night.kube_state_series()))
    monitoring.load(map(as_renamed, replace(night, holes=[(_SCRAPED_SECONDS, 0)]).exporter_series()))
    return [
        TimeSeries(metric=series.metric, labels=series.labels, samples=[(series.times[-1], series.values[-1])])
        for series in kube_state
        if series.values[-1] is not STALE
    ]


def announce(plane: ControlPlane, stack: contextlib.ExitStack, gpus: str) -> None:
    settings = HOME / "env"
    tools = f"{Path(sys.executable).parent}:{Path(program('kubectl')).parent}"
    settings.write_text(f'export KUBECONFIG="{plane.kubeconfig}" PATH="{tools}:$PATH"\n')
    stack.callback(settings.unlink)
    print(f"The lab is up; its GPUs are {gpus}. In another shell:\n")
    print("    . .lab/env\n    kubectl gputop -A\n\nCtrl-C stops it.", flush=True)


def main() -> None:
    replays = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gputop-lab-")))
        print("Starting etcd, kube-apiserver and Prometheus on loopback...", flush=True)
        plane, monitoring = ControlPlane(folder, stack, audit=False), Monitoring(folder / "prometheus", stack)
        expose(plane, "monitoring/kube-prometheus-stack-prometheus", monitoring.port)
        if isinstance(replays, bundles.Bundle):
            last_samples = bundles.replay(plane.api, monitoring, replays)
            announce(plane, stack, "those of the bundle, and keep their last values")
            bundles.keep_fresh(monitoring, last_samples)
        elif replays:
            cut_time = traces.publish(plane.api, monitoring, replays)
            announce(plane, stack, "recorded traces, which play on in real time")
            traces.play(plane.api, monitoring, replays, cut_time)
            print("Every run has reached its end.", flush=True)
        else:
            last_samples = publish_demo(plane, monitoring, stack)
            announce(plane, stack, "simulated")
            bundles.keep_fresh(monitoring, last_samples)
        signal.pause()


try:
    main()
except UnavailableError as error:
    sys.exit(str(error))
