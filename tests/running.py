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
from functools import cache, cached_property, partial
from importlib.resources import files
from pathlib import Path

import jsonschema_rs

from tests.forking import forked, run_forked

BIN = Path(sys.executable).parent


@cache
def strict_validator(kind):
    """The schema allows keys that a later release may add. This one does not, so that no key goes undeclared."""
    schema = json.loads(files("kubectl_gputop").joinpath("schema.json").read_text())
    definitions = {name: definition | {"additionalProperties": False} for name, definition in schema["$defs"].items()}
    return jsonschema_rs.validator_for({"$ref": f"#/$defs/{kind}Document", "$defs": definitions})


@dataclass
class Result:
    code: int
    out: str
    err: str

    @cached_property
    def json(self):
        """The document, which every test that reads it also holds to the published schema."""
        document = json.loads(self.out)
        if "apiVersion" in document:
            strict_validator(document["kind"]).validate(document)
        return document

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
