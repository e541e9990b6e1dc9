"""The entry point. It imports the rest inside its functions, so that Ctrl-C during the imports ends it quietly."""

import os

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
        from kubectl_gputop.cli.process import run_process

        code = run_process(run)
    except KeyboardInterrupt:
        code = INTERRUPTED
    # Skips freeing the snapshot object by object, and threads that still wait for a server.
    os._exit(code)
