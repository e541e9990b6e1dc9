"""Replies as prometheus-api-client parses them, from a transport in memory."""

import json
import math
import time

import pytest

from kubectl_gputop.metrics.prometheus.client import InstantSample, PrometheusClient, RangeSeries
from kubectl_gputop.model.errors import GputopError, HttpError, TimedOutError
from kubectl_gputop.threads import gather


class FakeTransport:
    address, timeout, now = "the server", 30, time.time

    def __init__(self, answer, number=(5, "1")):
        """`number` is the result of the query `1`, by which the client tells stores apart."""
        self.answer, self.number, self.requests = answer, number, []

    def request(self, path, params, headers, timeout):
        if params["query"] == "1":
            return success(*self.number)
        self.requests.append((path, params, headers, timeout))
        reply = self.answer(params) if callable(self.answer) else self.answer
        if isinstance(reply, Exception):
            raise reply
        return reply


def success(*result, **envelope):
    return json.dumps({"status": "success", "data": {"result": result}, **envelope}).encode()


def client_of(answer):
    return PrometheusClient(FakeTransport(answer), "", "Prometheus", {})


def test_a_query_reaches_the_transport_unchanged_with_nothing_from_the_environment(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login ada password s3cret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    transport, query = FakeTransport(success()), 'up{pod=~"a+b&c=%41 é#"}'
    PrometheusClient(transport, "/a%2Fb/proxy", "Prometheus", {"X-Scope-OrgID": "ml"}, 10).instant(query, 5)
    params = {"query": query, "time": "5.000"}
    assert transport.requests == [("/a%2Fb/proxy/api/v1/query", params, {"X-Scope-OrgID": "ml"}, 10)]


def test_a_store_that_answers_a_number_with_a_series_gets_nocache():
    def answer(params):
        return success({"metric": {}, "value": [1, params.get("nocache", "0")]})

    transport = FakeTransport(answer, number=[{"metric": {}, "value": [5, "1"]}])
    client = PrometheusClient(transport, "", "VictoriaMetrics", {})
    assert client.instant("up", 1)[0].value == 1
    transport.requests.clear()
    assert (client.instant("up", 1)[0].value, len(transport.requests)) == (1, 1)


def test_infinities_and_nan_are_values():
    client = client_of(success({"metric": {}, "values": [[1, "+Inf"], [2, "-Inf"]], "value": [1, "NaN"]}))
    assert client.range("up", 1, 2, 1) == [RangeSeries({}, [(1, math.inf), (2, -math.inf)])]
    assert math.isnan(client.instant("up", 1)[0].value)
    assert client.take_warnings() == []


def test_reading_an_infinity_leaves_labels_alone():
    client = client_of(success({"metric": {"le": "+Inf", "note": '"+Inf"]'}, "value": [1, "+Inf"]}))
    assert client.instant("up", 1) == [InstantSample({"le": "+Inf", "note": '"+Inf"]'}, math.inf)]


def test_a_null_result_is_empty():
    assert client_of(b'{"status": "success", "data": {"result": null}}').values_by_labels("up", 1) == {}


@pytest.mark.parametrize(
    "series",
    [7, {"metric": {"a": 5}, "value": [1, "2"]}, {"metric": [], "value": [1, "2"]}, {"metric": {}, "value": "x"}],
)
def test_a_malformed_series_costs_a_warning(series):
    client = client_of(success(series, {"metric": {"a": "b"}, "value": [1, "2"]}))
    assert client.instant("up", 1) == [InstantSample({"a": "b"}, 2)]
    assert client.take_warnings() == ["a malformed series was left out"]


@pytest.mark.parametrize(
    ("envelope", "warning"), [({"warnings": ["down"]}, "down"), ({"isPartial": True}, "a storage node did not answer")]
)
def test_a_partial_reply_warns_once(envelope, warning):
    client = client_of(success(**envelope))
    client.instant("up", 1)
    assert (client.take_warnings(), client.take_warnings()) == ([warning], [])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"<html>Sign in</html>", "login page"),
        (b'{"status": "success", "data": {}}', "not a Prometheus reply"),
        (b'{"status": "success", "data": {"result": 7}}', "not a Prometheus reply"),
        (b'{"status": "error", "error": "too many samples"}', "too many samples"),
    ],
)
def test_a_reply_that_is_no_result_gives_its_cause(reply, cause):
    with pytest.raises(GputopError, match=cause):
        client_of(reply).instant("up", 1)


@pytest.mark.parametrize("error", [HttpError(503, "busy"), TimedOutError("slow")])
def test_the_transports_errors_pass_through_without_a_retry(error):
    transport = FakeTransport(error)
    with pytest.raises(GputopError) as failure:
        PrometheusClient(transport, "", "Prometheus", {}).instant("up", 1)
    assert (failure.value, len(transport.requests)) == (error, 1)


def test_threads_get_their_own_replies_and_lose_no_warning():
    client = client_of(
        lambda params: success({"metric": {}, "value": [1, params["query"]]}, warnings=[params["query"]])
    )
    assert gather(lambda number: client.instant(str(number), 1)[0].value, range(2, 102)) == list(range(2, 102))
    assert len(client.take_warnings()) == 100
