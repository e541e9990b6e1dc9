"""Queries through prometheus-api-client, on a session that has our limits and keeps the reply's warnings."""

import logging
import threading
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
import requests
from msgspec import Struct
from prometheus_api_client.prometheus_connect import PrometheusConnect

from kubectl_gputop.http.transport import Transport, unexpected_reply
from kubectl_gputop.model.devices import Point
from kubectl_gputop.model.errors import GputopError

log = logging.getLogger(__name__)
_PLACEHOLDER = "http://prometheus"


class Result(Struct, gc=False):
    spelled: msgspec.Raw = msgspec.field(name="metric")
    """The labels, undecoded. Those of one series are spelled alike in every reply, which spares most decoding."""
    value: Point = (0, float("nan"))
    values: list[Point] = []


class _Data(Struct):
    result: list[Result] | None


class _Envelope(Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class _RawData(Struct):
    result: list[msgspec.Raw]


class _RawEnvelope(_Envelope):
    data: _RawData  # type: ignore[assignment]


# Prometheus sends numbers as strings, which the lax mode converts.
_ENVELOPE = msgspec.json.Decoder(_Envelope, strict=False)
_LABELS = msgspec.json.Decoder(dict[str, str])
_MALFORMED = "a malformed series was left out"
_RESULT = msgspec.json.Decoder(Result, strict=False)


class _Reply(requests.Response):
    def __init__(self, results: list[Result]) -> None:
        super().__init__()
        self.status_code = 200
        self._results = results

    def json(self, **kwargs: Any) -> Any:
        return {"data": {"result": self._results}}


class _Session(requests.Session):
    def __init__(self, transport: Transport, prefix: str, headers: dict[str, str], timeout: float | None) -> None:
        super().__init__()
        self._transport, self._prefix, self._headers, self._timeout = transport, prefix, headers, timeout
        self.warnings: set[str] = set()

    def request(self, method: Any, url: Any, params: Any = None, *args: Any, **kwargs: Any) -> requests.Response:
        log.debug("query: %s", params["query"])
        path = self._prefix + url.removeprefix(_PLACEHOLDER)
        content = self._transport.request(path, params, self._headers, timeout=self._timeout)
        envelope = self._decode(content)
        if envelope.status != "success" or envelope.data is None:
            raise GputopError(f"Prometheus refused a query: {envelope.error or envelope.status}")
        self.warnings.update(envelope.warnings or (["a storage node did not answer"] if envelope.is_partial else ()))
        return _Reply(envelope.data.result or [])

    def _decode(self, content: bytes) -> _Envelope:
        try:
            return _ENVELOPE.decode(content)
        except (msgspec.DecodeError, ValueError):
            pass
        try:
            raw = msgspec.json.decode(content, type=_RawEnvelope)
        except (msgspec.DecodeError, ValueError):
            raise unexpected_reply(self._transport.address, content, "a Prometheus reply") from None
        results = []
        for item in raw.data.result:
            try:
                # An infinity is spelled `+Inf`, which the decoder does not take.
                results.append(_RESULT.decode(bytes(item).replace(b'"+Inf"]', b'"Inf"]')))
            except (msgspec.DecodeError, ValueError):
                self.warnings.add(_MALFORMED)
        return _Envelope(raw.status, _Data(results), raw.error, raw.warnings, raw.is_partial)


class PrometheusClient:
    def __init__(
        self,
        transport: Transport,
        prefix: str,
        name: str,
        headers: dict[str, str],
        timeout: float | None = None,
    ) -> None:
        self.name = name
        self.now = transport.now
        self.timeout = transport.timeout
        self._session = _Session(transport, prefix, headers, timeout)
        self._connection = PrometheusConnect(_PLACEHOLDER, session=self._session)
        self.lock = threading.Lock()

    def instant(self, query: str, at: float) -> list[Result]:
        # Without `nocache`, VictoriaMetrics answers for 30 s ago, whatever the time.
        results: list[Result] = self._connection.custom_query(query, {"time": f"{at:.3f}", "nocache": "1"})
        return results

    def range(self, query: str, start: float, end: float, step: float) -> list[Result]:
        # VictoriaMetrics moves the steps to suit its cache unless told not to.
        results: list[Result] = self._connection.custom_query_range(
            query,
            datetime.fromtimestamp(start, UTC),
            datetime.fromtimestamp(end, UTC),
            f"{step:g}",
            {"nocache": "1"},
        )
        return results

    def labelled(self, results: Iterable[Result]) -> Iterator[tuple[dict[str, str], Result]]:
        for result in results:
            try:
                labels = _LABELS.decode(result.spelled)
            except (msgspec.DecodeError, ValueError):
                self._session.warnings.add(_MALFORMED)
            else:
                yield labels, result

    def take_warnings(self) -> list[str]:
        with self.lock:
            warnings, self._session.warnings = self._session.warnings, set()
        return sorted(warnings)
