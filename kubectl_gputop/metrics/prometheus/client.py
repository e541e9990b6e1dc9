"""Runs PromQL queries with prometheus-api-client.

The library builds and sends each request. A `requests` adapter carries it over our transport, which has
the credentials, deadlines and size limits, and which can go through the API server's service proxy.
"""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
import requests
from msgspec import Raw, Struct
from prometheus_api_client.prometheus_connect import PrometheusConnect
from requests.adapters import BaseAdapter

from kubectl_gputop.http.transport import DECODE_ERRORS, RequestTooLongError, Transport, encode_params, unexpected_reply
from kubectl_gputop.model.errors import GputopError, HttpError, has_status, is_forbidden
from kubectl_gputop.threads import spawn

log = logging.getLogger(__name__)
T = TypeVar("T")

# `requests` picks an adapter by URL. The real address is the transport's, so this one is never resolved.
_BASE_URL = "http://prometheus.invalid"
# Without this, VictoriaMetrics answers for 30 s ago, and moves a range's steps to suit its cache.
# Google's Prometheus refuses a parameter that it does not know, so no other store gets it.
_NO_CACHE = {"nocache": "1"}


class InstantSample(Struct, gc=False):
    """The value of one series at the time of the query. It may be NaN or infinite."""

    labels: dict[str, str]
    value: float


class RangeSeries(Struct, gc=False):
    """The points of one series, each a Unix time and a value."""

    labels: dict[str, str]
    points: list[tuple[float, float]]


class _Data(Struct):
    result: list[Raw] | None


class _Envelope(Struct, rename="camel"):
    """A reply, with the warnings that the library would drop. Decoding it skips over the series."""

    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class _Vector(Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, str | float]


class _Matrix(Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str | float]]


_decode_vector = msgspec.json.Decoder(_Vector, strict=False).decode
_decode_matrix = msgspec.json.Decoder(_Matrix, strict=False).decode


class _Response(requests.Response):
    """A reply whose series stay undecoded. Decoding each straight into its type takes half the time."""

    def __init__(self, request: requests.PreparedRequest, data: _Data) -> None:
        super().__init__()
        self.request, self.status_code, self._data = request, 200, data

    def json(self, **kwargs: Any) -> Any:
        return {"data": {"result": self._data.result}}


class _TransportAdapter(BaseAdapter):
    """Sends a session's requests over a `Transport`, which raises our errors for every status but 2xx."""

    def __init__(
        self, transport: Transport, prefix: str, timeout: float | None, warn: Callable[[Iterable[str]], None]
    ) -> None:
        super().__init__()
        self._transport = transport
        self._prefix = prefix
        self._timeout = timeout
        self._warn = warn

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        path, _, query_string = request.path_url.partition("?")
        params = dict(parse_qsl(query_string, keep_blank_values=True))
        headers = {name: str(value) for name, value in request.headers.items()}
        log.debug("query: %s", params["query"])
        try:
            content = self._transport.request(self._prefix + path, params, headers, timeout=self._timeout)
        except RequestTooLongError:
            content = self._post(self._prefix + path, params, headers)
        return _Response(request, self._open_envelope(content))

    def _post(self, path: str, params: dict[str, str], headers: dict[str, str]) -> bytes:
        """Sends a query whose matchers are so long that no batching can fit it into a URL."""
        headers = {**headers, "Content-Type": "application/x-www-form-urlencoded"}
        try:
            return self._transport.request(
                path, None, headers, body=encode_params(params).encode(), timeout=self._timeout
            )
        except HttpError as error:
            if not is_forbidden(error, "services"):
                raise
            raise GputopError(
                "a query is too long for a URL, and you may not create services/proxy to post it. "
                "Shorten --prometheus-selector, or use --prometheus-url."
            ) from error

    def _open_envelope(self, content: bytes) -> _Data:
        try:
            envelope = msgspec.json.decode(content, type=_Envelope)
        except DECODE_ERRORS:
            raise unexpected_reply(self._transport.address, content, "a Prometheus reply") from None
        if envelope.status != "success" or envelope.data is None:
            raise GputopError(f"Prometheus refused a query: {envelope.error or envelope.status}")
        self._warn(envelope.warnings or (["a storage node did not answer"] if envelope.is_partial else ()))
        return envelope.data

    def close(self) -> None:
        """The connections belong to the transport, so there is nothing to close."""


class PrometheusClient:
    """Queries one Prometheus, or a server with the same API. Several threads may use it at once.

    `prefix` is the path of that API on the transport, and `name` is what messages call the server. `timeout` replaces
    the transport's limit for each query.
    """

    def __init__(
        self,
        transport: Transport,
        prefix: str,
        name: str,
        headers: dict[str, str],
        timeout: float | None = None,
    ) -> None:
        self.name = name
        self._warnings: set[str] = set()
        self._warnings_lock = threading.Lock()
        self._store_params: Future[dict[str, str]] | None = None
        self._store_params_lock = threading.Lock()
        session = requests.Session()
        session.trust_env = False  # Otherwise it adds credentials from ~/.netrc.
        session.headers.clear()
        self._connection = PrometheusConnect(_BASE_URL, headers=headers, session=session)
        # The constructor has mounted an adapter with its own sockets and retries.
        session.adapters.clear()
        session.mount(_BASE_URL, _TransportAdapter(transport, prefix, timeout, self._warn))

    def instant(self, query: str, at: float | None = None) -> list[InstantSample]:
        """Without a time, the server evaluates the query at the present by its own clock."""
        return self._read_series(self._query(query, at), _instant_sample)

    def raw_samples(self, selector: str, seconds: float, at: float) -> list[RangeSeries]:
        """Return the samples as they were scraped, each with its own time."""
        return self._read_series(self._query(f"{selector}[{seconds:.0f}s]", at), _range_series)

    def _query(self, query: str, at: float | None) -> list[Raw] | None:
        time = {} if at is None else {"time": f"{at:.3f}"}
        return self._run(lambda params: self._connection.custom_query(query, {**time, **params}))

    def range(self, query: str, start: float, end: float, step: float) -> list[RangeSeries]:
        period = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
        result = self._run(lambda params: self._connection.custom_query_range(query, *period, f"{step:g}", params))
        return self._read_series(result, _range_series)

    def _run(self, send: Callable[[dict[str, str]], list[Raw] | None]) -> list[Raw] | None:
        """Sends a query with the parameters that this store needs.

        The first queries do not wait to learn those, since most stores need none. For the others they are repeated.
        """
        with self._store_params_lock:
            if self._store_params is None or (self._store_params.done() and self._store_params.exception()):
                self._store_params = spawn(self._detect_store_params)
            store_params = self._store_params
        if store_params.done():
            return send(store_params.result())
        result = send({})
        return send(params) if (params := store_params.result()) else result

    def _detect_store_params(self) -> dict[str, str]:
        """VictoriaMetrics has no scalar type, so it alone answers a number with a series. Gateways cannot hide that."""
        try:
            result = self._connection.custom_query("1")
            if not (result and bytes(result[0]).startswith(b"{")):
                return {}
            self._connection.custom_query("1", _NO_CACHE)  # A gateway in front of it may refuse the parameter.
        except HttpError as error:
            if has_status(error, 400, 422):
                return {}
            raise
        return _NO_CACHE

    def take_warnings(self) -> list[str]:
        """Return, and forget, the reasons why replies since the last call may have been incomplete."""
        with self._warnings_lock:
            warnings, self._warnings = self._warnings, set()
        return sorted(warnings)

    def _warn(self, warnings: Iterable[str]) -> None:
        with self._warnings_lock:
            self._warnings.update(warnings)

    def _read_series(self, result: list[Raw] | None, read: Callable[[Raw], T]) -> list[T]:
        series = []
        for item in result or ():
            try:
                series.append(read(item))
            except DECODE_ERRORS:
                self._warn(["a malformed series was left out"])
        return series


def _instant_sample(item: Raw) -> InstantSample:
    vector = _decode_vector(item)
    return InstantSample(vector.metric, float(vector.value[1]))


def _range_series(item: Raw) -> RangeSeries:
    matrix = _decode_matrix(item)
    return RangeSeries(matrix.metric, [(at, float(value)) for at, value in matrix.values])
