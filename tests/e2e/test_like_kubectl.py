"""With the same kubeconfig, flags and variables, gputop sees the pods that the real kubectl sees, or fails with it."""

import base64
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from kubectl_gputop.cli.main import run
from kubectl_gputop.kube import kubeconfig
from lab.control_plane import TOKENS
from lab.faults import Proxy
from lab.pki import Authority
from lab.processes import free_port, serve
from lab.tools import program
from lab.tunnel import TcpServer, connect_handler
from tests.support import gpu, node, pod

ADMIN, ALICE = {"token": TOKENS["admin"]}, {"token": TOKENS["alice"]}


@pytest.fixture
def write(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return save


@pytest.fixture
def both(api, gputop, grant):
    """Gives the pod that both see, or None if both fail. Each namespace has one, named after it."""
    api.create(*(pod(f"{name}/in-{name}", 1) for name in ("default", "a", "b")))
    grant("alice", ["pods"], namespace="a")

    def compare(config, *flags, **env):
        env["KUBECONFIG"] = config
        command = [program("kubectl"), "get", "pods", "-oname", *map(str, flags)]
        theirs = subprocess.run(
            command, env=gputop.environment(env), capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        ours = gputop("job -o name --source none", *flags, code=3 if theirs.returncode else 0, **env)
        assert ours.out == theirs.stdout
        compare.stderr = ours.err
        return ours.out.strip().removeprefix("pod/") or None

    return compare


def plugin(write, script, **settings):
    write("bin/login", f"#!/bin/sh\n{script}\n").chmod(0o755)
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": "./bin/login", "interactiveMode": "Never", **settings}}


def credential(**status):
    return json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})


def test_merged_empty_and_missing_files(plane, write, both):
    first, second = (write(name, plane.config(ADMIN, name, name)) for name in "ab")
    clash = write("clash", plane.config({"token": "wrong"}, "b", "a"))
    assert both(f"/no/such:{write('empty', '')}:{first}:{second}:{clash}") == "in-a"
    assert both(f"{second}:{first}") == "in-b"
    assert both(f"{second}:{first}", "--context", "a") == "in-a"
    assert both(f"{second}:{first}", "--kubeconfig", first, "-n", "default") == "in-default"
    assert both(f"{first}:{clash}", "--context", "nowhere") is None
    assert both(first, "--kubeconfig", "/no/such") is None
    assert both(f"{clash}:{first}") is None and "401" in both.stderr
    assert both(first, "--server", f"https://127.0.0.1:{free_port()}") is None and "cannot reach" in both.stderr


def test_client_certificates_and_relative_paths(plane, write, both, tmp_path):
    certificate, key = plane.authority.client("carol", "system:masters")
    inline = {"client-certificate-data": certificate, "client-key-data": key}
    assert both(
        write("inline", plane.config({k: base64.b64encode(v.read_bytes()).decode() for k, v in inline.items()}))
    )
    relative = {"client-certificate": "carol.crt", "client-key": "../sub/carol.key"}
    config = write("sub/config", plane.config(relative, **{"certificate-authority": "ca.crt"}))
    for path in (certificate, key, plane.authority.certificate):
        shutil.copy(path, tmp_path / "sub")
    assert both(config) == "in-default"
    write("sub/token", TOKENS["alice"] + "\n")
    assert both(write("sub/config", plane.config({"tokenFile": "token"}, "a"))) == "in-a"


def test_connection_flags_and_impersonation(plane, write, both):
    config, authority = write("config", plane.config(ADMIN, "a")), plane.authority.certificate
    assert both(config, "--as", "alice") == "in-a"
    assert both(config, "--as", "alice", "-n", "b") is None
    assert both(config, "--as", "bob", "--as-group", "x", "--as-group", "system:masters", "-n", "b") == "in-b"
    assert both(write("as", plane.config(ADMIN | {"as": "bob"}))) is None
    assert both(config, "--token", TOKENS["bob"]) is None
    assert both(write("none", ""), "-s", plane.url, "--token", ADMIN["token"], "--certificate-authority", authority)


def test_tls_settings(plane, write, both, tmp_path):
    stranger = Authority(tmp_path).certificate
    config = write("config", plane.config(ADMIN))
    assert both(config, REQUESTS_CA_BUNDLE=stranger, CURL_CA_BUNDLE=stranger, SSL_CERT_FILE=stranger)
    assert both(config, "--certificate-authority", stranger) is None and "not trusted" in both.stderr
    assert both(write("other", plane.config(ADMIN, **{"certificate-authority": None})), "--insecure-skip-tls-verify")
    assert both(write("named", plane.config(ADMIN, **{"tls-server-name": "api.lab.test"})))
    assert both(config, "--tls-server-name", "wrong.lab.test") is None


def test_proxies_and_a_server_with_a_path(plane, write, both, cleanup):
    tunnels = []
    # Go never proxies `localhost`, but does not know it in this spelling. So nothing leaves loopback either way.
    routes = {f"{host}:{plane.port}": plane.port for host in ("LocalHost", "localhost", "127.0.0.1")}
    port = serve(TcpServer(("127.0.0.1", 0), connect_handler(routes, tunnels)), cleanup).server_address[1]
    working, dead = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
    assert both(write("config", plane.config(ADMIN, **{"proxy-url": working})), HTTPS_PROXY=dead) and tunnels
    assert both(write("config", plane.config(ADMIN, **{"proxy-url": dead}))) is None and "proxy" in both.stderr
    assert both(plane.kubeconfig, HTTPS_PROXY=dead)
    named = write("named", plane.config(ADMIN, server=f"https://LocalHost:{plane.port}"))
    assert both(named, HTTPS_PROXY=working, https_proxy=dead, HTTP_PROXY=dead)
    assert both(named, HTTPS_PROXY=dead) is None
    assert both(named, HTTPS_PROXY=dead, NO_PROXY="example.org, localhost")
    rancher = Proxy(plane, plane.url, cleanup, prefix="/k8s/clusters/c-1")
    assert both(write("config", plane.config(ADMIN, server=rancher.url))) == "in-default"


def test_exec_credential_plugins(plane, write, both):
    token = plugin(
        write,
        f"[ $1 = x ] && [ $WHO = alice ] && echo '{credential(**ALICE)}'",
        args=["x"],
        env=[{"name": "WHO", "value": "alice"}],
    )
    assert both(write("config", plane.config(token, "a"))) == "in-a"
    certificate, key = (path.read_text() for path in plane.authority.client("carol", "system:masters"))
    pair = write("pair", credential(clientCertificateData=certificate, clientKeyData=key))
    assert both(write("config", plane.config(plugin(write, f"cat {pair}")))) == "in-default"
    assert both(write("config", plane.config(plugin(write, "echo session expired >&2; exit 1")))) is None
    assert "session expired" in both.stderr
    assert both(write("config", plane.config(plugin(write, "echo hello")))) is None


@pytest.mark.parametrize(
    ("first", "runs"),
    [({"token": "revoked"}, 2), (ADMIN | {"expirationTimestamp": "2020-01-01T00:00:00Z"}, 2), (ADMIN, 1)],
)
def test_a_credential_is_renewed_when_refused_or_expired_and_only_then(
    plane, api, write, gputop, tmp_path, first, runs
):
    count = write("count", "")
    script = f"[ -s {count} ] && echo '{credential(**ADMIN)}' || echo '{credential(**first)}'; echo run >> {count}"
    with gputop.live("job --source none", KUBECONFIG=write("config", plane.config(plugin(write, script)))) as frames:
        frames.until(lambda frame: frame.json["complete"] and len(count.read_text().split()) >= runs)
        api.create(pod("default/later", 1))
        frames.until(lambda frame: frame.items)
    assert len(count.read_text().split()) == runs


def test_in_cluster_credentials(plane, api, write, tmp_path, monkeypatch, capsys):
    """In this process and without kubectl, whose path to the service account cannot be moved."""
    api.create(pod("a/in-a", 1))
    for name, text in {
        "token": ADMIN["token"],
        "namespace": "a",
        "ca.crt": plane.authority.certificate.read_text(),
    }.items():
        write(f"account/{name}", text)
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path / "account")
    monkeypatch.setitem(os.environ, "KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setitem(os.environ, "KUBERNETES_SERVICE_PORT", str(plane.port))
    assert (run(["-oname", "--source=none"]), capsys.readouterr().out) == (0, "pod/in-a\n")


def test_a_kubeconfig_in_utf_16_or_with_a_colon_in_its_name(plane, write, both):
    write("sub/token", TOKENS["alice"])
    config = write("sub/a:b", "")
    for encoding in ("utf-16", "utf-8-sig"):
        config.write_text(json.dumps(plane.config({"tokenFile": "token"}, "a")), encoding)
        assert both("", "--kubeconfig", config) == "in-a"


def test_a_token_file_wins_over_an_inline_token(plane, write, both):
    user = {"token": "stale", "tokenFile": str(write("token", TOKENS["admin"]))}
    assert both(write("config", plane.config(user))) == "in-default"


# It stops while OpenSSL would be reading the key, prints how many names that file has, and ends the process there.
INTERRUPTED_LOGIN = """
import os, pathlib, signal, ssl, sys, time
from kubectl_gputop.cli.main import main

def interrupt(context, certificate, keyfile=None, password=None):
    assert b"PRIVATE KEY" in pathlib.Path(keyfile or certificate).read_bytes()
    print(os.stat(keyfile or certificate).st_nlink, "names", flush=True)
    {ending}
    time.sleep(60)

ssl.SSLContext.load_cert_chain = interrupt
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("os.kill(os.getpid(), signal.SIGINT)", 130),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os._exit(9)", 9),
    ],
)
def test_no_key_is_left_in_a_file_however_the_process_ends(plane, write, gputop, tmp_path, ending, code):
    pair = [base64.b64encode(path.read_bytes()).decode() for path in plane.authority.client("carol", "system:masters")]
    config = write("config", plane.config({"client-certificate-data": pair[0], "client-key-data": pair[1]}))
    (tmp_path / "tmp").mkdir()
    process = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_LOGIN.format(ending=ending), "--source=none"],
        env=gputop.environment({"KUBECONFIG": config, "TMPDIR": tmp_path / "tmp"}),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stdout) == (code, "0 names\n")
    assert list((tmp_path / "tmp").iterdir()) == []


def test_every_document_names_the_context_that_it_came_from(plane, api, prometheus, gputop, write):
    api.create(node(gpus=1), pod("default/train", 1))
    prometheus.publish(gpu("default/train"))
    config = plane.config(ADMIN)
    config["contexts"].append(config["contexts"][0] | {"name": "other"})
    path = write("config", config)
    commands = ("job", "node", "device", "idle", "check", "doctor")
    documents = {command: gputop.json(command, "--context=other", KUBECONFIG=path).json for command in commands}
    assert {command: document["context"] for command, document in documents.items()} == dict.fromkeys(commands, "other")
