"""The entry point. It imports the rest inside its functions, so that Ctrl-C during the imports ends it quietly."""

import os
import sys

INTERRUPTED = 130


def run(args: list[str]) -> int:
    """Run a command line, and return its exit code."""
    try:
        from kubectl_gputop.cli.dispatch import dispatch

        return dispatch(args)
    except KeyboardInterrupt:
        return INTERRUPTED


def main() -> None:
    try:
        code = _run_as_process()
    except KeyboardInterrupt:
        code = INTERRUPTED
    # Skips freeing the snapshot object by object, and threads that still wait for a server.
    os._exit(code)


def _run_as_process() -> int:
    from kubectl_gputop import children
    from kubectl_gputop.cli import signals, streams, tuning

    tuning.tune()
    streams.prepare_streams()
    with signals.on_stop(signals.end_children_and_die):
        code = run(sys.argv[1:])
        children.end_all()
    streams.flush_streams()
    return code
