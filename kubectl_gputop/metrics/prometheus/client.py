"""Runs PromQL queries with prometheus-api-client.

The library gives each query its path and parameters, and takes the result out of the reply. It opens no connection: in
place of a `requests` session it gets one that uses our transport, which has the credentials, deadlines and size limits,
and which can go through the API server's service proxy.
"""

import contextlib
import logging
import math
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from kubectl_gputop.http.transport import DECODE_ERRORS, RequestTooLongError, Transport, encode_params, unexpected_reply
from kubectl_gputop.model.errors import GputopError, HttpError, has_status, is_forbidden
from kubectl_gputop.threads import spawn

log = logging.getLogger(__name__)
T = TypeVar("T")

ValuesByLabels = dict[bytes, float]
"""An instant reply whose labels are still JSON. The replies of one read repeat them, and need them decoded once."""
MALFORMED_SERIES = "a malformed series was left out"

# Without this, VictoriaMetrics answers for 30 s ago, and moves a range's steps to suit its cache.
# Google's Prometheus refuses a parameter that it does not know, so no other store gets it.
_NO_CACHE = {"nocache": "1"}
# Of the numbers that Prometheus writes, this is the only one that msgspec does not read.
_PLUS_INFINITY = re.compile(rb'"\+Inf"(?=\s*\])')


class InstantSample(Struct, gc=False):
    """The value of one series at the time of the query. It may be NaN or infinite."""

    labels: dict[str, str]
    value: float


class RangeSeries(Struct, gc=False):
    """The points of one series, each a Unix time and a value."""

    labels: dict[str, str] = field(name="metric")
    points: list[tuple[float, float]] = field(name="values")


class _Vector(Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, float]


class _UndecodedVector(Struct, gc=False):
    metric: Raw
    value: tuple[float, float]


class _Envelope(Struct, rename="camel"):
    """A reply, with the warnings that the library would drop. Decoding it skips over the series."""

    status: str
    data: dict[str, Raw] | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class _Response(NamedTuple):
    """What the library reads of a response. The series stay undecoded, since each caller has its own type for them."""

    data: dict[str, Raw]
    status_code: int = 200  # The transport raises our own errors for any other.

    def json(self) -> object:
        return {"data": self.data}


class _TransportSession:
    """What the library uses of a `requests.Session`, over a `Transport`."""

    verify = cert = None

    def __init__(self, transport: Transport, timeout: float | None, warn: Callable[[Iterable[str]], None]) -> None:
        self._transport, self._timeout, self._warn = transport, timeout, warn

    def mount(self, prefix: str, adapter: object) -> None:
        """Ignore the library's adapter, which has sockets and retries of its own."""

    def request(self, url: str, params: Mapping[str, object], headers: dict[str, str], **unused: Any) -> _Response:
        texts = {name: str(value) for name, value in params.items()}
        log.debug("query: %s", texts["query"])
        try:
            content = self._transport.request(url, texts, headers, timeout=self._timeout)
        except RequestTooLongError:
            content = self._post(url, texts, headers)
        return _Response(self._open_envelope(content))

    def _post(self, path: str, params: dict[str, str], headers: dict[str, str]) -> bytes:
        """Send a query whose matchers are so long that no batching can fit it into a URL."""
        body = encode_params(params).encode()
        headers = {**headers, "Content-Type": "application/x-www-form-urlencoded"}
        try:
            return self._transport.request(path, None, headers, body=body, timeout=self._timeout)
        except HttpError as error:
            if not is_forbidden(error, "services"):
                raise
            raise GputopError(
                "a query is too long for a URL, and you may not create services/proxy to post it. "
                "Shorten --prometheus-selector, or use --prometheus-url."
            ) from error

    def _open_envelope(self, content: bytes) -> dict[str, Raw]:
        try:
            envelope = msgspec.json.decode(content, type=_Envelope)
        except DECODE_ERRORS:
            raise unexpected_reply(self._transport.address, content, "a Prometheus reply") from None
        if envelope.status != "success" or envelope.data is None:
            raise GputopError(f"Prometheus refused a query: {envelope.error or envelope.status}")
        if not re.match(rb"\[|null", envelope.data.get("result", b"")):
            raise unexpected_reply(self._transport.address, content, "a Prometheus reply")
        self._warn(envelope.warnings or (["a storage node did not answer"] if envelope.is_partial else ()))
        return envelope.data


class PrometheusClient:
    """Queries one Prometheus, or a server with the same API. Several threads may use it at once.

    `prefix` is the path of that API on the transport, and `name` is what messages call the server. `timeout` replaces
    the transport's limit for each query.
    """

    def __init__(
        self, transport: Transport, prefix: str, name: str, headers: dict[str, str], timeout: float | None = None
    ) -> None:
        # It imports `requests`, which a command that reads no Prometheus need not wait for.
        from prometheus_api_client.prometheus_connect import PrometheusConnect

        self.name = name
        self._warnings: set[str] = set()
        self._warnings_lock = threading.Lock()
        self._store_params: Future[dict[str, str]] | None = None
        self._store_params_lock = threading.Lock()
        session: Any = _TransportSession(transport, timeout, self.warn)
        self._connection = PrometheusConnect(prefix, headers=headers, session=session)

    def instant(self, query: str, at: float | None = None) -> list[InstantSample]:
        """Evaluate a query at a time, or else at the present by the server's clock."""
        return [InstantSample(row.metric, row.value[1]) for row in self._decode(self._query(query, at), _Vector)]

    def values_by_labels(self, query: str, at: float) -> ValuesByLabels:
        return {bytes(row.metric): row.value[1] for row in self._decode(self._query(query, at), _UndecodedVector)}

    def raw_samples(self, selector: str, seconds: float, at: float) -> list[RangeSeries]:
        """Return the samples as they were scraped, each with its own time."""
        all_series = self._decode(self._query(f"{selector}[{seconds:.0f}s]", at), RangeSeries)
        return [series for series in map(_without_stale_markers, all_series) if series.points]

    def _query(self, query: str, at: float | None) -> Raw:
        time = {} if at is None else {"time": f"{at:.3f}"}
        return self._run(lambda params: self._connection.custom_query(query, {**time, **params}))

    def range(self, query: str, start: float, end: float, step: float) -> list[RangeSeries]:
        period = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
        result = self._run(lambda params: self._connection.custom_query_range(query, *period, f"{step:g}", params))
        return self._decode(result, RangeSeries)

    def _run(self, send: Callable[[dict[str, str]], Raw]) -> Raw:
        """Send a query with the parameters that this store needs.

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
        """Recognise VictoriaMetrics, which alone answers a number with a series. Gateways cannot hide that."""
        try:
            if b"{" not in bytes(self._connection.custom_query("1")):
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

    def warn(self, warnings: Iterable[str]) -> None:
        with self._warnings_lock:
            self._warnings.update(warnings)

    def _decode(self, result: Raw, series_type: type[T]) -> list[T]:
        """Decode all series at once, and only if that fails one by one, so that a bad one costs no other."""
        with contextlib.suppress(*DECODE_ERRORS):
            return msgspec.json.decode(result, type=list[series_type], strict=False)  # type: ignore[valid-type]
        all_series = []
        for item in msgspec.json.decode(_PLUS_INFINITY.sub(b'"Inf"', result), type=list[Raw] | None) or ():
            try:
                all_series.append(msgspec.json.decode(item, type=series_type, strict=False))
            except DECODE_ERRORS:
                self.warn([MALFORMED_SERIES])
        return all_series


def _without_stale_markers(series: RangeSeries) -> RangeSeries:
    """Drop the NaN with which VictoriaMetrics shows the end of a series. One that has only NaN is still a series."""
    if not math.isnan(sum(map(itemgetter(1), series.points))):
        return series
    numbers = [point for point in series.points if not math.isnan(point[1])]
    return replace(series, points=numbers) if numbers or len(series.points) == 1 else series
