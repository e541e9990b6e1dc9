"""The process copes with closed and full streams, long waits and signals."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import time

import psutil
import pytest

from tests.running import Gputop

needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")


def redirected(line, redirection):
    gputop = Gputop()
    script = f"exec {shlex.join(gputop.command(line))} {redirection}"
    return subprocess.run(["sh", "-c", script], env=gputop.environment({}), capture_output=True, text=True, timeout=60)


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def started(line, *more, prefix=(), **env):
    gputop = Gputop()
    command = [*prefix, *gputop.command(line, *more)]
    with subprocess.Popen(command, env=gputop.environment(env), stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("line", "redirection", "code", "message"),
    [
        ("host --input -", "<&-", 2, "cannot read the standard input"),
        ("host --demo", "<&-", 0, "simulated"),
        ("host --demo -r", ">&-", 3, "cannot write the output"),
        pytest.param("host --demo", ">/dev/full", 3, "cannot write the output: No space", marks=needs_dev_full),
        pytest.param("--help", ">/dev/full", 3, "cannot write the output: No space", marks=needs_dev_full),
    ],
)
def test_an_unusable_stdin_or_stdout_gives_the_cause(line, redirection, code, message):
    process = redirected(line, redirection)
    assert (process.returncode, message in process.stderr) == (code, True), process.stderr


@pytest.mark.parametrize("redirection", ["2>&-", pytest.param("2>/dev/full", marks=needs_dev_full)])
@pytest.mark.parametrize(("line", "code"), [("host --demo -v 1", 0), ("host --no-such-flag", 2)])
def test_an_unusable_stderr_changes_neither_the_exit_code_nor_the_output(line, code, redirection):
    process = redirected(line, redirection)
    assert (process.returncode, bool(process.stdout)) == (code, code == 0)


def test_an_interval_of_a_month_waits_until_the_reader_leaves():
    with started("host --demo -r --interval 30d -o json") as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.wait(60) == 0


@pytest.fixture
def own_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.fixture
def stuck_program(tmp_path):
    """A program named ssh that waits for a child of its own, and a function that returns both process ids."""
    program, pids = tmp_path / "ssh", tmp_path / "pids"
    program.write_text(f"#!/bin/sh\nsleep 100 &\necho $$ $! >{pids}.new\nmv {pids}.new {pids}\nwait\n")
    program.chmod(0o755)
    return program, lambda: list(map(int, until(lambda: pids.exists() and pids.read_text()).split()))


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_ends_ssh(stuck_program, number):
    program, running_pids = stuck_program
    with started("host gpu1", PATH=f"{program.parent}:{os.environ['PATH']}") as process:
        pids = running_pids()
        process.send_signal(number)
        assert process.wait(60) == 130
    assert until(lambda: all(map(has_ended, pids)))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGHUP, -signal.SIGHUP), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_ends_a_login_plugin_and_its_children(stuck_program, own_port, tmp_path, number, code):
    program, running_pids = stuck_program
    login = json.dumps({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": str(program)})
    (tmp_path / "config").write_text(
        "current-context: c\n"
        "contexts: [{name: c, context: {cluster: c, user: u}}]\n"
        f"clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:{own_port}'}}}}]\n"
        f"users: [{{name: u, user: {{exec: {login}}}}}]\n"
    )
    with started("--source=none --request-timeout 1000d", KUBECONFIG=tmp_path / "config") as process:
        pids = running_pids()
        process.send_signal(number)
        assert process.wait(60) == code
    assert until(lambda: all(map(has_ended, pids)))


def test_under_nohup_a_hang_up_is_ignored():
    with started("host --demo -r --interval 100ms -o json", prefix=["nohup"]) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        assert all(process.stdout.readline() for _ in range(4))
