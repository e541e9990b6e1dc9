import time

import pytest

from kubectl_gputop.cli.session import Session
from kubectl_gputop.demo.cluster import SimulatedApi
from kubectl_gputop.kube.client import KubeClient
from tests.unit.rules.kit import NOW, MemorySource


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)


@pytest.fixture
def check(cli, monkeypatch):
    """Runs a command on these objects and exporter lines, and gives its JSON."""

    def invoke(objects, lines=(), command="check -A", **scraping):
        source = MemorySource(lines, **scraping)
        monkeypatch.setattr(Session, "client", KubeClient(SimulatedApi(lambda: objects), "test", "default"))
        monkeypatch.setattr(Session, "source", lambda *_: source)
        result = cli(command, "-o", "json", code=None)
        assert "a bug in gputop" not in result.err, result.err
        return result

    return invoke


@pytest.fixture
def history_queries(monkeypatch):
    queries, answer = [], MemorySource.history
    monkeypatch.setattr(MemorySource, "history", lambda source, query: queries.append(query) or answer(source, query))
    return queries
