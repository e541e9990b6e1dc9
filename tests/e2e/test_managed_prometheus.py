"""A real Prometheus behind stand-ins for Google's and Amazon's gateways, and the length of what is sent to it."""

import hashlib
import hmac
import os
import re
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pytest
import urllib3

from lab import faults
from lab.monitoring import PageServer
from lab.processes import serve
from tests.support import HOUR, gpu, node, pod

AWS = {
    "AWS_ACCESS_KEY_ID": "AKIDEXAMPLE",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_SESSION_TOKEN": "dummy-session",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
}
WORKSPACE = "/workspaces/ws-1"


@pytest.fixture
def gateway(api, prometheus, cleanup):
    """Returns the URL of a gateway. `refuse` gives the status for a request that is not passed on."""

    def start(refuse):
        class Handler(faults.Handler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if status := refuse(self, body):
                    return self.reply(status, b'{"error": {"message": "no"}}')
                url = prometheus.url + self.path.removeprefix(WORKSPACE)
                headers = {"Content-Type": self.headers.get("Content-Type", "")}
                reply = urllib3.request(self.command, url, body=body or None, headers=headers)
                return self.reply(reply.status, reply.data)

            do_POST = do_GET

        return f"http://127.0.0.1:{serve(PageServer(('127.0.0.1', 0), Handler), cleanup).server_port}{WORKSPACE}"

    api.create(node(), pod("default/train", 1))
    prometheus.publish(gpu("default/train", duty=42), history=HOUR)
    return start


def has_valid_signature(request, body):
    """Signature Version 4, computed without botocore."""
    authorization = request.headers.get("Authorization", "")
    match = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/(\S+), SignedHeaders=(\S+), Signature=(\w+)", authorization
    )
    if not match:
        return False
    scope, names, signature = match.groups()
    url = urlsplit(request.path)
    pairs = sorted([quote(unquote(part), safe="") for part in pair.split("=")] for pair in url.query.split("&") if pair)
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    parts = [
        request.command,
        url.path,
        "&".join(map("=".join, pairs)),
        headers,
        names,
        hashlib.sha256(body).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()
    date, key = request.headers["X-Amz-Date"], b"AWS4dummy-secret"
    for step in (date[:8], "eu-west-1", "aps", "aws4_request", f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{digest}"):
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex() == signature and request.headers["X-Amz-Security-Token"] == "dummy-session"


def test_a_store_that_refuses_unknown_parameters_gets_none(gateway, gputop):
    names = set()

    def refuse(request, body):
        names.update(name for name, _ in parse_qsl(urlsplit(request.path).query))
        return None if names <= {"query", "time", "start", "end", "step"} else 400

    result = gputop.json("job train --prometheus-url", gateway(refuse))
    assert (result.items[0]["dutyCyclePercent"], result.warnings) == (42, [])


def test_requests_are_signed_for_amazon(gateway, gputop):
    url = gateway(lambda request, body: None if has_valid_signature(request, body) else 403)
    line = f"job -v 2 --prometheus-url {url} --prometheus-sigv4"
    for selector in ('a!="b c+é/~"', f'a!="{"x" * 9000}"'):  # The second is posted.
        result = gputop.json(line, "eu-west-1", "--prometheus-selector", selector, **AWS)
        assert (result.items[0]["dutyCyclePercent"], result.warnings) == (42, [])
        assert "dummy-" not in result.err
    assert "Check the region" in gputop(line, "us-east-1", **AWS).err
    assert "no AWS credentials" in gputop(line, "eu-west-1", **AWS | {"AWS_ACCESS_KEY_ID": None}).err


def test_signing_needs_botocore_an_address_and_no_token(gputop, tmp_path):
    (tmp_path / "botocore.py").write_text("raise ImportError")
    line = "job --prometheus-sigv4 eu-west-1"
    assert "needs --prometheus-url" in gputop(line, code=2, **AWS).err
    line += " --prometheus-url http://127.0.0.1:1"
    assert "extra `aws`" in gputop(line, code=2, PYTHONPATH=tmp_path, **AWS).err
    assert "not both" in gputop(line, "--prometheus-token-command=true", code=2, **AWS).err


def test_long_names_and_matchers_fit_into_request_lines(plane, api, prometheus, gputop, cleanup):
    names = [f"{'a.' * 100}{number}" for number in range(12)]
    api.create(node(gpus=12), *(pod(f"default/{name}", 1) for name in names))
    lines = [line for index, name in enumerate(names) for line in gpu(f"default/{name}", index, duty=0)]
    prometheus.publish(lines, history=HOUR)
    proxy = faults.Proxy(plane, plane.url, cleanup)  # It has no POST, like a user who may only get services/proxy.
    result = gputop.json("check --server", proxy.url, "--prometheus-selector", f'a!~"{"x|" * 230}x"', code=None)
    assert result.warnings == [] and result.out.count('"job-idle"') >= 12
    assert max(len(f"GET {request['path']} HTTP/1.1\r\n") for request in proxy.requests) <= 8192
