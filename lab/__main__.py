"""`make lab`: the demo's cluster on real servers, until Ctrl-C."""

import contextlib
import signal
import sys
import tempfile
import time
from pathlib import Path

from kubectl_gputop.demo.scenario import Scenario
from lab.control_plane import ControlPlane
from lab.monitoring import Monitoring, expose
from lab.simulated import lines_of
from lab.tools import HOME, UnavailableError, program


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gputop-lab-")))
        print("Starting etcd, kube-apiserver and Prometheus on loopback...", flush=True)
        plane, monitoring = ControlPlane(folder, stack, audit=False), Monitoring(folder / "prometheus", stack)
        scenario = Scenario(time.time())
        plane.api.define(*{(one["apiVersion"], one["kind"]) for one in scenario.objects if "." in one["apiVersion"]})
        plane.api.create(*scenario.objects)
        expose(plane, "monitoring/kube-prometheus-stack-prometheus", monitoring.port)
        monitoring.advancing = True
        monitoring.publish(lines_of(scenario.gpus, time.time()), history=2.5 * 3600, step=90)
        settings = HOME / "env"
        tools = f"{Path(sys.executable).parent}:{Path(program('kubectl')).parent}"
        settings.write_text(f'export KUBECONFIG="{plane.kubeconfig}" PATH="{tools}:$PATH"\n')
        stack.callback(settings.unlink)
        print("The lab is up; only its GPUs are simulated. In another shell:\n")
        print("    . .lab/env\n    kubectl gputop -A\n\nCtrl-C stops it.", flush=True)
        signal.pause()


try:
    main()
except UnavailableError as error:
    sys.exit(str(error))
