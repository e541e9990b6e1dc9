import re
import signal
import termios
from pathlib import Path

import pytest

from lab.kubelet import serve_logs
from lab.processes import wait_for
from lab.terminal import terminal
from lab.tools import program
from tests.running import Gputop
from tests.support import node, pytorch

ALTERNATE_SCREEN, NORMAL_SCREEN, CURSOR_SHOWN = b"\x1b[?1049h", b"\x1b[?1049l", b"\x1b[?25h"
COLOR = re.compile(rb"\x1b\[(\d+;)*(3[1-8]|9\d|48)(;\d+)*m")


def opened(line, **env):
    gputop = Gputop()
    return terminal(gputop.command(line), gputop.environment(env))


@pytest.mark.parametrize("ending", ["q", "\x03", signal.SIGTERM])
def test_the_terminal_is_left_as_it_was(ending):
    with opened("-A --demo --refresh") as screen:
        screen.expect("probably hung")
        assert termios.tcgetattr(screen.slave) != screen.settings_before
        screen.type(ending) if isinstance(ending, str) else screen.process.send_signal(ending)
        assert screen.process.wait(30) == 0
        screen.expect(NORMAL_SCREEN.decode())
        assert termios.tcgetattr(screen.slave) == screen.settings_before
        assert screen.output.rfind(CURSOR_SHOWN) > screen.output.rfind(ALTERNATE_SCREEN) >= 0
        assert COLOR.search(screen.output)


@pytest.mark.parametrize("line", ["-A --demo --refresh", "-A --demo"])
def test_no_color_is_respected(line):
    with opened(line, NO_COLOR="1") as screen:
        screen.expect("whisper")
        assert not COLOR.search(screen.output)


def test_a_dumb_terminal_gets_plain_frames():
    with opened("node --demo --refresh", TERM="dumb") as screen:
        screen.expect("Total:")
        screen.type("\x03")
        assert screen.process.wait(30) == 0
        assert b"\x1b" not in screen.output


def test_a_key_runs_the_real_kubectl_logs_and_enter_returns(plane, api, gputop, cleanup):
    api.create(node(), *pytorch("a/train", 1, ["n1"]))
    serve_logs(plane, "n1", lambda container, previous: f"2026-01-01T00:00:00Z the log of {container}\n", cleanup)
    command = gputop.command("job -n a --source=none --refresh --kubeconfig", plane.kubeconfig)
    with terminal(command, gputop.environment({"KUBECONFIG": None, "PATH": Path(program("kubectl")).parent})) as screen:
        screen.expect("train")
        screen.type("l")
        screen.expect("the log of a/train-master-0/main")
        screen.type("\n")
        wait_for(lambda: screen.output.count(ALTERNATE_SCREEN) == 2, "the live screen")
        screen.type("q")
        assert screen.process.wait(30) == 0
