"""Runs the command as a user would."""

import contextlib
import json
import os
import queue
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.forking import forked, run_forked

BIN = Path(sys.executable).parent


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def items(self):
        return self.json["items"]

    @property
    def named(self):
        return {item["name"]: item for item in self.items}

    @property
    def warnings(self):
        return [warning["code"] for warning in self.json["warnings"]]

    @property
    def rows(self):
        return [line.split() for line in self.out.splitlines()]


class Gputop:
    def __init__(self, **env):
        self.env = {"PATH": f"{BIN}:{os.environ['PATH']}", "HOME": os.environ["HOME"], "LANG": "C.UTF-8", **env}

    def command(self, line, *more):
        return [str(BIN / "kubectl-gputop"), *shlex.split(line), *map(str, more)]

    def environment(self, env):
        return {name: str(value) for name, value in (self.env | env).items() if value is not None}

    def __call__(self, line, *more, code=0, stdin=b"", **env):
        # PYTHONPATH is read only when an interpreter starts.
        run = partial(subprocess.run, capture_output=True) if "PYTHONPATH" in env else run_forked
        done = run(self.command(line, *more), env=self.environment(env), input=stdin, timeout=120)
        result = Result(done.returncode, done.stdout.decode(), done.stderr.decode())
        assert "Traceback" not in result.err and "a bug in gputop" not in result.err, result.err
        assert code is None or result.code == code, f"exit {result.code}\n{result.out}\n{result.err}"
        return result

    def json(self, line, *more, **settings):
        return self(line, *more, "-o", "json", **settings)

    @contextlib.contextmanager
    def live(self, line, *more, **env):
        command = self.command(line, *more, "--refresh", "--interval=200ms", "-ojson")
        with tempfile.TemporaryDirectory() as folder:
            os.mkfifo(pipe := Path(folder, "stdout"))
            with forked(command, self.environment(env), stdout=pipe) as process:
                yield Frames(process, pipe)


class Frames:
    def __init__(self, process, pipe):
        self.process = process
        self._lines = queue.Queue()
        threading.Thread(target=self._read, args=(pipe,), daemon=True).start()

    def _read(self, pipe):
        with open(pipe, "rb") as stdout:
            for line in stdout:
                self._lines.put(line.decode())
        self._lines.put(None)

    def until(self, wanted, seconds=90):
        deadline, line = time.monotonic() + seconds, None
        while time.monotonic() < deadline:
            line = self._lines.get(timeout=seconds)
            assert line is not None, "the command ended"
            if wanted(frame := Result(0, line, "")):
                return frame
        raise AssertionError(f"no such frame came; the last was {line}")
