import pytest

from kubectl_gputop.cli.main import run
from kubectl_gputop.cli.session import Session
from kubectl_gputop.demo.cluster import SimulatedApi
from kubectl_gputop.kube.client import KubeClient
from tests.running import Result


@pytest.fixture
def cli(capsys):
    """The command line, in this process."""

    def invoke(line, *more, code=0):
        result = Result(run([*line.split(), *map(str, more)]), *capsys.readouterr())
        assert code is None or result.code == code, result
        return result

    return invoke


@pytest.fixture
def over(cli, monkeypatch):
    """The command line on a cluster of the given objects, without metrics."""

    def invoke(objects, line="job -A -o json", code=0):
        cluster = KubeClient(SimulatedApi(lambda: objects), "test", "default")
        monkeypatch.setattr(Session, "client", cluster)
        return cli(line, "--source=none", code=code)

    return invoke


@pytest.fixture
def terminal(cli, monkeypatch):
    """The lines that a command on the demo's cluster prints in a terminal."""
    monkeypatch.setattr("kubectl_gputop.cli.output.is_terminal", lambda stream: True)

    def run(command, columns=80, rows=24):
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.setenv("LINES", str(rows))
        result = cli(f"{command} --demo", code=None)
        assert result.code in (0, 1), result
        return result.out.splitlines()

    return run
