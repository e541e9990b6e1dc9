"""Runs the command in a process of its own, forked from one that has already imported most of its modules.

Importing them is two thirds of a run, and the tests make hundreds of runs.
"""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from kubectl_gputop.cli.main import main

PRELOADED = "cli.dispatch cli.job cli.runner render.jobs live.frames kube.official_client metrics.prometheus.source"
FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(
    [
        __name__,
        "prometheus_api_client.prometheus_connect",
        *(f"kubectl_gputop.{module}" for module in PRELOADED.split()),
    ]
)


@contextlib.contextmanager
def forked(command, env, stdout, stdin=os.devnull, stderr=os.devnull):
    """The running command, with the files at these paths as its streams."""
    process = FORK_SERVER.Process(target=_run_main, args=(command, env, (stdin, stdout, stderr)))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def run_forked(command, env, input, timeout):
    """Like `subprocess.run` with captured output."""
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        stdin.write_bytes(input)
        with forked(command, env, stdout, stdin, stderr) as process:
            process.join(timeout)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(command, timeout)
        return subprocess.CompletedProcess(command, process.exitcode, stdout.read_bytes(), stderr.read_bytes())


def _run_main(command, env, streams):
    for number, (path, mode) in enumerate(zip(streams, "rww", strict=True)):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(number, mode, encoding="utf-8") for number, mode in enumerate("rww"))
    os.environ.clear()
    os.environ.update(env)
    sys.argv = command
    sys.dont_write_bytecode = False  # As under `env`, which has no PYTHONDONTWRITEBYTECODE.
    main()
