"""What the `kubernetes` package may and may not do for us. The comparisons with kubectl are end-to-end tests."""

import base64
import importlib
import json
import subprocess
import sys
import time

import pytest

from kubectl_gputop.kube import kubeconfig, login, official_client
from kubectl_gputop.kube.kubeconfig import ConnectionFlags, resolve_context
from kubectl_gputop.kube.official_client import import_without
from kubectl_gputop.model.errors import GputopError


@pytest.fixture
def config_with(tmp_path):
    def write(user):
        document = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / "config").write_text(json.dumps(document))
        return ConnectionFlags(kubeconfig=str(tmp_path / "config"))

    return write


def credential_of(flags):
    return login.load_credentials(resolve_context(flags), flags, 5)


def modules_after(statement):
    script = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


@pytest.mark.parametrize("args", [["--help"], ["job", "--help"], ["job", "--demo"]])
def test_help_and_the_demo_do_not_import_the_package(args):
    assert "kubernetes" not in modules_after(f"from kubectl_gputop.cli.main import run; assert run({args}) == 0")


def test_the_package_merges_kubeconfigs():
    assert official_client._kube_config.KubeConfigMerger.__module__ == "kubernetes.config.kube_config"


def test_logging_in_imports_neither_the_api_client_nor_its_libraries(config_with):
    flags = config_with({"token": "t"})
    modules = modules_after(f"from kubectl_gputop.kube.client import *; connect({flags!r}, 5)")
    assert "kubectl_gputop.kube.official_client" in modules
    unused = ("kubernetes.client", "pydantic", "oauthlib", "requests", "websocket", "socks", "botocore", "psutil")
    assert [name for name in modules if name.startswith(unused)] == []


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Write the package `big`, in which `big.small` imports `big.slow` and then runs the given statement."""

    def write(statement):
        (tmp_path / "big").mkdir()
        (tmp_path / "big/__init__.py").write_text("from big import slow, small")
        (tmp_path / "big/slow.py").write_text("class Client: ...")
        (tmp_path / "big/small.py").write_text(f"from big.slow import Client\n{statement}")
        monkeypatch.syspath_prepend(tmp_path)

    yield write
    for name in ("big", "big.slow", "big.small"):
        sys.modules.pop(name, None)


def test_a_partial_import_leaves_the_library_whole_for_others(library):
    library("ANSWER = 42")
    small = import_without("big.small", ["big.slow"])
    assert (small.ANSWER, small.Client) == (42, None)
    assert importlib.import_module("big").small.Client.__module__ == "big.slow"


def test_a_module_that_needs_the_rest_of_its_library_gets_it(library):
    library("CLIENT = Client()")
    assert type(import_without("big.small", ["big.slow"]).CLIENT).__module__ == "big.slow"


def test_a_token_file_is_trimmed_and_read_again_within_a_minute(config_with, tmp_path):
    (tmp_path / "token").write_text("secret\r\n", "utf-8-sig")
    credential = credential_of(config_with({"tokenFile": "token"}))
    assert credential.authorization == "Bearer secret" and credential.expires_at <= time.time() + 60


def test_a_token_that_was_copied_from_such_a_file_is_trimmed_too(config_with):
    assert credential_of(config_with({"token": "\ufeffsecret\r"})).authorization == "Bearer secret"


def test_a_password_is_sent_as_utf_8(config_with):
    header = credential_of(config_with({"username": "ada", "password": "\u5bc6"})).authorization
    assert header == f"Basic {base64.b64encode('ada:密'.encode()).decode()}"


def test_an_expired_oidc_token_is_left_to_kubectl_and_the_file_is_not_written(config_with, tmp_path, monkeypatch):
    token = f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': 1}).encode()).decode().rstrip('=')}.x"
    settings = {"id-token": token, "refresh-token": "r", "idp-issuer-url": "https://127.0.0.1:1"}
    flags, commands = config_with({"auth-provider": {"name": "oidc", "config": settings}}), []
    before = (tmp_path / "config").read_bytes()
    monkeypatch.setattr(login, "run_login_command", lambda command, timeout: commands.append(command[0]))
    assert credential_of(flags).authorization == f"Bearer {token}"
    assert (commands, (tmp_path / "config").read_bytes()) == (["kubectl"], before)


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"tokenFile": "missing"}, "cannot read the token file"),
        ({"tokenFile": "/dev/null"}, "does not hold a token"),
        ({"client-certificate": "missing"}, "cannot read the client-certificate"),
        ({"client-key-data": "abc"}, "not base64"),
    ],
)
def test_an_unusable_credential_gives_its_cause(config_with, user, cause):
    with pytest.raises(GputopError, match=cause):
        credential_of(config_with(user))


@pytest.mark.parametrize(
    "content",
    [
        b"users: [{token: s3cret",
        b"s3cret",
        b"users: [{user: {token: s3cret}}, {name: b}]",
        b"users: [{name: a}, {user: {token: s3cret}}, {name: b}]",
        b"\xe9s3cret",
    ],
)
def test_a_broken_kubeconfig_is_named_and_never_quoted(tmp_path, content):
    (tmp_path / "config").write_bytes(content)
    with pytest.raises(GputopError, match=r"not valid YAML|not a kubeconfig") as failure:
        kubeconfig.load_kubeconfig(str(tmp_path / "config"))
    assert "s3cret" not in str(failure.value)


def test_a_service_account_needs_no_certificate_authority(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("secret")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    context = resolve_context(ConnectionFlags(), {"KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": "1"})
    assert (context.endpoint.url, context.endpoint.ca_pem) == ("https://[::1]:1", None)
