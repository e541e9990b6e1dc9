"""Runs a command in a container, over a WebSocket with the same TLS, proxy and credentials as other requests."""

import contextlib
import json
import socket
import time
from collections.abc import Sequence
from urllib.parse import urlencode

import websocket

from kubectl_gputop.http.credentials import Credential
from kubectl_gputop.http.transport import DECODE_ERRORS, NETWORK_ERRORS, HttpTransport, explanation
from kubectl_gputop.kube.api_discovery import PODS, segment
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.errors import GputopError, HttpError
from kubectl_gputop.model.lookups import ExecResult
from kubectl_gputop.model.units import MIB
from kubectl_gputop.threads import spawn

# Offered v5 as well, the API server would talk SPDY to the kubelet. v5 adds only a way to close stdin.
_PROTOCOL = "v4.channel.k8s.io"
_STDOUT, _STDERR, _STATUS = 1, 2, 3
_MAX_OUTPUT_BYTES = 16 * MIB


def execute(transport: HttpTransport, pod: PodKey, container: str | None, command: Sequence[str]) -> ExecResult:
    params = [*(("command", word) for word in command), ("stdout", "true"), ("stderr", "true")]
    params += [("container", container)] if container else []
    url = f"ws{transport.address.removeprefix('http')}{PODS.path(pod[0])}/{segment(pod[1])}/exec?{urlencode(params)}"
    credential = transport.credentials.current()
    sockets: list[socket.socket] = []

    def attempt(credential: Credential) -> ExecResult:
        sockets.append(transport.open_socket(credential))
        return _run_over_websocket(transport, sockets[-1], url, credential)

    def attempt_with_renewal() -> ExecResult:
        try:
            return attempt(credential)
        except HttpError as error:
            if error.status != 401 or not transport.credentials.renew(credential):
                raise
            return attempt(transport.credentials.current())

    try:
        return spawn(attempt_with_renewal).result(transport.timeout)
    except (TimeoutError, websocket.WebSocketTimeoutException):
        raise transport.timed_out(transport.timeout) from None
    except (*NETWORK_ERRORS, websocket.WebSocketException) as error:
        raise transport.network_failure(error) from error
    finally:
        for connection in sockets:
            with contextlib.suppress(OSError):
                connection.close()


def _run_over_websocket(
    transport: HttpTransport, connection: socket.socket, url: str, credential: Credential
) -> ExecResult:
    headers = [f"{name}: {value.encode('latin-1').decode()}" for name, value in transport.headers]
    headers += [f"Authorization: {credential.authorization}"] if credential.authorization else []
    deadline = time.monotonic() + transport.timeout
    try:
        stream = websocket.create_connection(
            url,
            transport.timeout,
            socket=connection,
            header=headers,
            subprotocols=[_PROTOCOL],
            suppress_origin=True,
            redirect_limit=0,
        )
    except websocket.WebSocketBadStatusException as error:
        message = explanation(error.resp_body or b"") or f"status {error.status_code}"
        raise HttpError(error.status_code, message) from None
    channels = {_STDOUT: bytearray(), _STDERR: bytearray(), _STATUS: bytearray()}
    with contextlib.suppress(websocket.WebSocketConnectionClosedException):
        while not channels[_STATUS] and (frame := stream.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
            if frame[1] and frame[1][0] in channels:
                channels[frame[1][0]] += frame[1][1:]
            if sum(map(len, channels.values())) > _MAX_OUTPUT_BYTES or time.monotonic() > deadline:
                raise GputopError("its output is over the size limit")
    return _result(bytes(channels[_STDOUT]), channels[_STDERR].decode(errors="replace").strip(), channels[_STATUS])


def _result(stdout: bytes, stderr: str, status_json: bytearray) -> ExecResult:
    try:
        status = json.loads(status_json)
        causes = {cause.get("reason"): cause.get("message") for cause in status.get("details", {}).get("causes", ())}
        code = 0 if status["status"] == "Success" else int(causes.get("ExitCode") or 1)
        message = str(status.get("message", "")) if code else ""
        return ExecResult(code, stdout, (stderr or message)[-300:])
    except (*DECODE_ERRORS, KeyError, TypeError, AttributeError):
        raise GputopError("the connection ended before the command did") from None
