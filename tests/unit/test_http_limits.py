"""The limits on replies and requests, against servers on loopback."""

import contextlib
import gzip
import time

import pytest

from kubectl_gputop.http import transport
from kubectl_gputop.http.buffers import BufferDroppedError, BufferPool
from kubectl_gputop.http.credentials import Credentials
from kubectl_gputop.http.endpoint import Endpoint
from kubectl_gputop.http.transport import HttpTransport, RequestTooLongError, explanation
from kubectl_gputop.kube import client, login
from kubectl_gputop.kube.api_discovery import PODS, ApiDiscovery
from kubectl_gputop.kube.authorization import user_name
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.kube.kubeconfig import ConnectionFlags, Context
from kubectl_gputop.metrics.prometheus.candidates import Candidate
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.search import Choice, PrometheusDiscovery
from kubectl_gputop.model.errors import GputopError, TimedOutError
from lab import faults
from lab.monitoring import PageServer
from lab.processes import serve
from tests.support import MIB

NESTED = b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
CREDENTIAL = '{"apiVersion": "v1", "status": {"token": "t"}}'


@pytest.fixture
def server():
    """Returns a transport to a server that answers every request with the given function."""

    def start(answer):
        class Handler(faults.Handler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                answer(self, b"")

            do_POST = do_GET

        port = serve(PageServer(("127.0.0.1", 0), Handler), stack).server_port
        return HttpTransport(Endpoint(f"http://127.0.0.1:{port}"), Credentials(), 30)

    with contextlib.ExitStack() as stack:
        yield start


def test_a_full_pool_drops_its_largest_buffer():
    pool = BufferPool(10)
    with pool.buffer() as large, pool.buffer() as small:
        pool.append(large, b"1234567")
        pool.append(small, b"123")
        assert pool.content(large) == b"1234567"
        pool.append(small, b"4")
        assert pool.content(small) == b"1234"
        with pytest.raises(BufferDroppedError):
            pool.append(large, b"8")
    with pool.buffer() as later:
        pool.append(later, b"0123456789")


@pytest.mark.parametrize("headers", [{}, {"Content_Encoding": "gzip"}])
def test_a_reply_is_limited_by_its_unpacked_size(server, monkeypatch, headers):
    content = b"ab" * MIB
    connection = server(
        lambda handler, _: handler.reply(200, gzip.compress(content) if headers else content, **headers)
    )
    assert connection.request("/", max_bytes=2 * MIB) == content
    with pytest.raises(GputopError, match="a reply of more than"):
        connection.request("/", max_bytes=2 * MIB - 1)
    monkeypatch.setattr(transport, "_reply_buffers", BufferPool(MIB))
    with pytest.raises(GputopError, match="more than 1 MiB in all"):
        connection.request("/")


def test_a_request_line_may_have_8_kib(server):
    connection, room = server(lambda handler, _: handler.reply(200, b"ok")), 8192 - len("GET /?q= HTTP/1.1\r\n")
    assert connection.request("/", {"q": "a" * room}) == b"ok"
    with pytest.raises(RequestTooLongError):
        connection.request("/", {"q": "a" * (room - 2) + "|"})


def test_a_watch_that_never_finishes_a_line_ends(server, monkeypatch):
    def drip(handler, _):
        handler.begin(200, None)
        while True:
            handler.wfile.write(b"{")
            time.sleep(0.02)

    monkeypatch.setattr(client, "_WATCH_GRACE_SECONDS", 0)
    with pytest.raises(TimedOutError, match="silent"):
        list(KubeClient(server(drip), "", "").watch(PODS, None, dict, dict, "1", 0.3))


@pytest.mark.parametrize("status", [200, 403])
def test_deeply_nested_json_is_a_bad_reply(server, status):
    connection = server(lambda handler, _: handler.reply(status if handler.command == "GET" else 200, NESTED + b"\n"))
    kube = KubeClient(connection, "", "")
    for call in (
        lambda: kube.list(PODS, None, dict, dict),
        lambda: list(kube.watch(PODS, None, dict, dict, "1", 5)),
        lambda: ApiDiscovery(connection),
        lambda: user_name(connection),
        lambda: PrometheusClient(connection, "", "Prometheus", {}).instant("up"),
    ):
        with pytest.raises(GputopError, match=r"is not a|answered 403"):
            call()


def test_a_deeply_nested_cache_is_ignored(server, tmp_path):
    discovery = PrometheusDiscovery(KubeClient(server(faults.status(404)), "", ""), {}, ())
    discovery.remember(Choice(Candidate("a", "b"), ()))
    next(tmp_path.rglob("prometheus-*.json")).write_bytes(NESTED)
    assert discovery.remembered() is None


def test_googles_error_object_gives_its_message():
    assert explanation(b'{"error": {"code": 400, "message": "Unknown name"}}') == "Unknown name"


def log_in(script, timeout):
    user = {"exec": {"apiVersion": "v1", "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}}
    endpoint = Endpoint("https://127.0.0.1:1")
    context = Context(name="", namespace="", endpoint=endpoint, cluster={}, user=user, impersonation=())
    return login.load_credentials(context, ConnectionFlags(), timeout)


def test_a_login_plugin_may_print_a_code_and_outlast_the_request_timeout_except_under_the_screen(capfd, monkeypatch):
    script = f"echo code ABCD >&2; sleep 0.3; echo '{CREDENTIAL}'"
    monkeypatch.setattr(login, "terminal_taken", type(login.terminal_taken)())
    assert log_in(script, 0.05).authorization == "Bearer t"
    assert "code ABCD" in capfd.readouterr().err
    login.terminal_taken.set()
    with pytest.raises(GputopError, match="did not finish"):
        log_in(script, 0.05)
    assert not capfd.readouterr().err


def test_a_login_plugin_that_prints_deeply_nested_json_fails_plainly(tmp_path):
    (tmp_path / "output").write_bytes(NESTED)
    with pytest.raises(GputopError, match="did not print an ExecCredential"):
        log_in(f"cat {tmp_path / 'output'}", 30)
