"""Sends HTTP requests with limits on time, size and retries. Redirects are never followed."""

import contextlib
import logging
import math
import re
import socket
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any, Protocol, TypeVar, cast
from urllib.parse import quote, urlencode, urlsplit

import msgspec
import urllib3

from kubectl_gputop import __version__
from kubectl_gputop.http.buffers import BufferDroppedError, BufferPool
from kubectl_gputop.http.credentials import Credential, Credentials
from kubectl_gputop.http.endpoint import Endpoint, open_pool, without_secrets
from kubectl_gputop.model.errors import GputopError, HttpError, TimedOutError
from kubectl_gputop.model.units import MIB
from kubectl_gputop.threads import spawn

MAX_REPLY_BYTES = 256 * MIB
MAX_EVENT_BYTES = 16 * MIB
# The default limit of nginx, which stands in front of many servers.
MAX_REQUEST_LINE_BYTES = 8192
_RETRY_PAUSES = (0.1, 0.4)
_RETRY_STATUSES = (429, 500, 502, 503, 504)
NETWORK_ERRORS = (urllib3.exceptions.HTTPError, HTTPException, OSError, zlib.error)
DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
"""What decoding a bad JSON document raises. The last is for one that is nested too deeply."""
# The Date header has whole seconds and arrives late, so smaller differences are noise.
CLOCK_NOISE_SECONDS = 10
# The API server's proxy passes on the Date header of the service or pod behind it.
_PROXY_PATH = re.compile(r"/api/v1/namespaces/[^/]+/(services|pods)/[^/]+/proxy\b")

log = logging.getLogger(__name__)
T = TypeVar("T")
Pairs = Mapping[str, str]
Peek = Callable[[bytes], None]
"""A callback that gets the beginning of a successful reply while the rest is still on its way."""
_PEEK_BYTES = 4096
# From 256 KiB, each piece would get fresh pages from the kernel, which makes reading a reply half as slow again.
_PIECE_BYTES = 64 * 1024
Signer = Callable[[str, str, bytes | None], Pairs]
"""Returns the headers that authenticate a request, given its method, URL and body."""
_reply_buffers = BufferPool(MAX_REPLY_BYTES)


class Transport(Protocol):
    """What clients need of a connection to one server. The demo implements it in memory."""

    address: str
    timeout: float

    def now(self) -> float:
        """Return the Unix time by the server's clock."""

    def request(
        self,
        path: str,
        params: Pairs | None = None,
        headers: Pairs | None = None,
        *,
        body: bytes | None = None,
        timeout: float | None = None,
        max_bytes: int = MAX_REPLY_BYTES,
        peek: Peek | None = None,
    ) -> bytes:
        """Send a GET, or a POST if there is a body, and return the body of a 2xx reply. Otherwise raise."""

    def lines(self, path: str, params: Pairs, headers: Pairs, silence_seconds: float) -> Iterator[bytes]:
        """Yield the lines of a stream. An empty one stands for its start, and for each piece of an unfinished line."""


class RequestTooLongError(GputopError):
    """The request was not sent, because its URL is longer than gateways accept."""


class _BrokenConnectionError(GputopError):
    """The connection ended in the middle of an exchange, so another attempt may work."""


class HttpTransport:
    """A thread-safe `Transport` over urllib3.

    One deadline covers a request and its retries. A credential that the server refuses is renewed once. Every failure
    is raised as a `GputopError` that names the server and the cause.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        credentials: Credentials,
        timeout: float,
        headers: tuple[tuple[str, str], ...] = (),
        signer: Signer | None = None,
    ) -> None:
        self.endpoint = endpoint
        self.credentials = credentials
        self.headers = (("User-Agent", f"kubectl-gputop/{__version__}"), *headers)
        self.address = endpoint.display_url.rstrip("/")
        self.timeout = timeout
        self._signer = signer
        self._skew = 0.0
        self._lock = threading.Lock()
        self._pool: tuple[bytes | None, urllib3.HTTPConnectionPool] | None = None

    def now(self) -> float:
        return time.time() + self._skew

    def request(
        self,
        path: str,
        params: Pairs | None = None,
        headers: Pairs | None = None,
        *,
        body: bytes | None = None,
        timeout: float | None = None,
        max_bytes: int = MAX_REPLY_BYTES,
        peek: Peek | None = None,
    ) -> bytes:
        target = f"{path}?{encode_params(params)}" if params else path
        request_headers = {**({"Accept-Encoding": "gzip"} if self.endpoint.compress else {}), **(headers or {})}
        credential = self.credentials.current()
        limit = timeout or self.timeout
        deadline = time.monotonic() + limit
        pauses, renewed = iter(_RETRY_PAUSES), False
        while True:
            failure: GputopError
            try:
                reply, content = self._exchange(target, request_headers, body, credential, deadline, max_bytes, peek)
            except TimeoutError:
                raise self.timed_out(limit) from None
            except _BrokenConnectionError as error:
                failure, requested_pause = error, 0.0
            else:
                if 200 <= reply.status < 300:
                    return content
                if reply.status == 401 and not renewed and self.credentials.renew(credential):
                    credential, renewed = self.credentials.current(), True
                    continue
                failure, requested_pause = self._status_error(reply, content), _requested_pause(reply)
            pause = max(next(pauses, math.inf), requested_pause)
            if time.monotonic() + pause >= deadline:
                raise failure
            time.sleep(pause)

    def _exchange(
        self,
        target: str,
        headers: Pairs,
        body: bytes | None,
        credential: Credential,
        deadline: float,
        max_bytes: int,
        peek: Peek | None,
    ) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        """Make one attempt. It runs on its own thread, as socket timeouts bound neither DNS nor a slow reply."""
        started = time.monotonic()
        replies: list[urllib3.BaseHTTPResponse] = []

        def send_and_read() -> bytes:
            # A second more, so that the deadline below is what reports a stall.
            reply = self._open(target, headers, body, credential, max(0, deadline - started) + 1)
            replies.append(reply)
            return self._read(reply, max_bytes, deadline, peek if reply.status == 200 else None)

        try:
            content = spawn(send_and_read).result(deadline - started)
        except TimeoutError:
            for reply in replies:
                with contextlib.suppress(OSError, ValueError, RuntimeError):
                    reply.shutdown()
            raise
        except NETWORK_ERRORS as error:
            raise self.network_failure(error) from error
        logged_target = target if log.isEnabledFor(logging.DEBUG) else target.partition("?")[0]
        log.info("%s %s, %d bytes in %.3fs", logged_target, replies[0].status, len(content), time.monotonic() - started)
        return replies[0], content

    def _pool_for(self, credential: Credential) -> urllib3.HTTPConnectionPool:
        with self._lock:
            if self._pool is None or self._pool[0] != credential.certificate_pem:
                self._pool = credential.certificate_pem, open_pool(self.endpoint, credential.certificate_pem)
            return self._pool[1]

    def open_socket(self, credential: Credential) -> socket.socket:
        """Open a connection for another protocol. urllib3 has no public way to lend one."""
        pool = self._pool_for(credential)
        connection: Any = pool._new_conn()
        connection.timeout = self.timeout
        if pool.proxy and self.address.startswith("https:"):
            pool._prepare_proxy(connection)
        else:
            connection.connect()
        return cast(socket.socket, connection.sock)

    def _open(
        self, target: str, headers: Pairs, body: bytes | None, credential: Credential, timeout: float
    ) -> urllib3.BaseHTTPResponse:
        pool = self._pool_for(credential)
        request_headers = urllib3.HTTPHeaderDict(self.headers)
        request_headers.update(headers)
        if credential.authorization:
            request_headers["Authorization"] = credential.authorization
        plain_proxy = pool.proxy is not None and self.address.startswith("http:")
        method = "GET" if body is None else "POST"
        url = (self.address if plain_proxy else urlsplit(self.address).path) + target
        if len(f"{method} {url} HTTP/1.1\r\n") > MAX_REQUEST_LINE_BYTES:
            raise RequestTooLongError(f"a request to {self.address} would pass 8 KiB. Use shorter names or selectors.")
        if self._signer:
            request_headers.update(self._signer(method, self.address + target, body))
        reply = pool.urlopen(
            method,
            url,
            body=body,
            headers=request_headers,
            timeout=timeout,
            retries=False,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
            decode_content=False,
        )
        if not _PROXY_PATH.match(target):
            with contextlib.suppress(ValueError, OverflowError):
                server_time = parsedate_to_datetime(reply.headers.get("Date", "")).timestamp() + 0.5
                self._skew = steady_skew(self._skew, server_time - time.time())
        return reply

    def _read(self, reply: urllib3.BaseHTTPResponse, max_bytes: int, deadline: float, peek: Peek | None) -> bytes:
        too_large = f"{self.address} sent a reply of more than {max_bytes // MIB} MiB, which is the limit"
        try:
            if (getattr(reply, "length_remaining", None) or 0) > max_bytes:
                raise GputopError(too_large)
            with _reply_buffers.buffer() as buffer:
                size = 0
                for chunk in _unpacked_chunks(reply, deadline):
                    if peek and not size:
                        peek(chunk[:_PEEK_BYTES])
                    size += len(chunk)
                    if size > max_bytes:
                        raise GputopError(too_large)
                    _reply_buffers.append(buffer, chunk)
                return _reply_buffers.content(buffer)
        except BufferDroppedError:
            reply.close()
            limit = f"{_reply_buffers.max_bytes // MIB} MiB in all"
            raise GputopError(f"{self.address} sent replies of more than {limit}, which is the limit") from None
        except BaseException:
            reply.close()
            raise

    def lines(self, path: str, params: Pairs, headers: Pairs, silence_seconds: float) -> Iterator[bytes]:
        credential = self.credentials.current()
        try:
            reply = self._open(f"{path}?{encode_params(params)}", headers, None, credential, silence_seconds)
            with contextlib.closing(reply):
                if reply.status != 200:
                    if reply.status == 401:
                        self.credentials.renew(credential)
                    raise self._status_error(reply, reply.read1(MIB))
                yield b""
                unfinished = b""
                while chunk := reply.read1(MIB):
                    *complete_lines, unfinished = (unfinished + chunk).split(b"\n")
                    yield from complete_lines or [b""]  # The caller gets to check its deadline.
                    if len(unfinished) > MAX_EVENT_BYTES:
                        raise GputopError(f"{self.address} sent an event of more than {MAX_EVENT_BYTES // MIB} MiB")
        except NETWORK_ERRORS as error:
            raise self.network_failure(error) from error

    def timed_out(self, limit: float) -> GputopError:
        return TimedOutError(
            f"{self.address} did not answer in {limit:g}s. Check the network, or raise --request-timeout."
        )

    def network_failure(self, error: Exception) -> GputopError:
        cause: BaseException = error
        while deeper := cause.__cause__ or next((arg for arg in cause.args if isinstance(arg, Exception)), None):
            cause = deeper
        if mismatch := getattr(cause, "verify_message", None):
            return GputopError(
                f"the certificate of {self.address} is not trusted: {mismatch}. "
                "Check the certificate authority and server name that are configured for it."
            )
        message = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
        if isinstance(error, urllib3.exceptions.ProtocolError | HTTPException | zlib.error | ConnectionError):
            return _BrokenConnectionError(f"the connection to {self.address} broke: {message}. Try again.")
        via = f" through the proxy {without_secrets(self.endpoint.proxy)}" if self.endpoint.proxy else ""
        return GputopError(f"cannot reach {self.address}{via}: {message}. Check the address and the network.")

    def _status_error(self, reply: urllib3.BaseHTTPResponse, content: bytes) -> HttpError:
        if 300 <= reply.status < 400:
            elsewhere = re.sub(r"//[^/]*@|[?#].*", "", reply.headers.get("Location", "another address"))
            message = f"a redirect to {elsewhere}, which is not followed. Is a login page in the way?"
        else:
            message = explanation(content) or reply.reason or ""
        return HttpError(reply.status, f"{self.address} answered {reply.status}: {message}", _refused_resource(content))


def _requested_pause(reply: urllib3.BaseHTTPResponse) -> float:
    """Return the seconds that the server wants before another attempt. It is infinite if none can help."""
    if reply.status not in _RETRY_STATUSES:
        return math.inf
    retry_after = reply.headers.get("Retry-After", "")
    return float(retry_after) if retry_after.isdecimal() else 0


def encode_params(params: Pairs) -> str:
    """Encode a query string. Spaces become %20, since AWS checks a signature against that form."""
    return urlencode(params, quote_via=quote)


def _unpacked_chunks(reply: urllib3.BaseHTTPResponse, deadline: float) -> Iterator[bytes]:
    """Yield the body in small pieces, however well it was compressed. The first comes early."""
    inflater = zlib.decompressobj(wbits=31) if reply.headers.get("Content-Encoding") == "gzip" else None
    amount = _PEEK_BYTES
    while chunk := reply.read(amount, decode_content=False):
        amount = _PIECE_BYTES
        if time.monotonic() > deadline:
            raise TimeoutError
        if inflater is None:
            yield chunk
            continue
        if inflater.eof:
            raise zlib.error("the reply goes on after its end")
        while not inflater.eof and (unpacked := inflater.decompress(chunk, _PIECE_BYTES)):
            yield unpacked
            chunk = inflater.unconsumed_tail
    if inflater and not inflater.eof:
        raise zlib.error("the reply was cut short")


def steady_skew(known: float, measured: float) -> float:
    """Return the difference between two clocks to go by. It ignores noise, so that times do not jitter."""
    if abs(measured - known) < CLOCK_NOISE_SECONDS:
        return known
    return round(measured) if abs(measured) >= CLOCK_NOISE_SECONDS else 0


def explanation(content: bytes) -> str:
    """Return the message in an error reply of Kubernetes or Prometheus."""
    try:
        document = msgspec.json.decode(content)
        error = document.get("message") or document.get("error") or ""
        message = str(error.get("message", error) if isinstance(error, dict) else error)  # Google's is an object.
    except (*DECODE_ERRORS, AttributeError):
        message = "" if content.lstrip().startswith(b"<") else content[:300].decode(errors="replace")
    return " ".join(message.split())[:400]


def unexpected_reply(address: str, content: bytes, expected: str) -> GputopError:
    if content.lstrip()[:1] == b"<":
        return GputopError(f"{address} sent an HTML page instead of {expected}. Is a login page in the way?")
    return GputopError(f"{address} sent something that is not {expected}. Check the address.")


def decode_reply(transport: Transport, content: bytes, reply_type: type[T], expected: str) -> T:
    try:
        return msgspec.json.decode(content, type=reply_type)
    except DECODE_ERRORS:
        raise unexpected_reply(transport.address, content, expected) from None


def _refused_resource(content: bytes) -> str:
    """Return the resource that a Kubernetes Status names, or nothing for any other reply."""
    try:
        return str(msgspec.json.decode(content)["details"]["kind"])
    except (*DECODE_ERRORS, KeyError, TypeError):
        return ""
