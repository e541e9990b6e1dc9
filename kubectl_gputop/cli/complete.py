"""`kubectl_complete-gputop`: kubectl gives it the words so far, the unfinished one last."""

import os
import sys


def main() -> None:
    # From here on, not even Ctrl-C during the imports can put a traceback in the middle of the user's line.
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115 It is open until the program ends.
    from kubectl_gputop.cli.completions import complete

    print("\n".join(complete(sys.argv[1:])), flush=True)
    os._exit(0)
