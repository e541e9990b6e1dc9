"""etcd and kube-apiserver, and on request the real controllers and scheduler."""

import contextlib
import json
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lab.api import Api
from lab.pki import Authority
from lab.processes import Server, free_port, serve
from lab.tools import program
from lab.tunnel import UnixServer, connect_handler

TOKENS = {"admin": "admin-token", "alice": "alice-token", "bob": "bob-token"}
"""Only admin has rights until a test grants some."""


class ControlPlane:
    def __init__(self, folder: Path, stack: contextlib.ExitStack, audit: bool = True) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.stack = folder, stack
        self.authority = Authority(folder)
        self.routes: dict[str, int] = {}
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.api = Api(self.url, self.authority.certificate, TOKENS["admin"])
        self.serving_pair = self.authority.server("apiserver", ["127.0.0.1", "localhost", "api.lab.test"])
        self.apiserver = Server(
            [program("kube-apiserver"), f"--etcd-servers={self._start_etcd()}", *self._flags(audit)],
            folder / "apiserver.log",
            self.api.ready,
        )
        stack.callback(self.apiserver.stop)
        self.kubeconfig = self.write_kubeconfig("admin")

    def _start_etcd(self) -> str:
        port = free_port()
        client, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
        etcd = Server(
            [
                program("etcd"),
                f"--data-dir={self.folder / 'etcd'}",
                f"--listen-client-urls={client}",
                f"--advertise-client-urls={client}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
                "--unsafe-no-fsync",
            ],
            self.folder / "etcd.log",
            lambda: socket.create_connection(("127.0.0.1", port)).close() is None,
        )
        self.stack.callback(etcd.stop)
        return client

    def _write(self, name: str, content: Any) -> Path:
        (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return self.folder / name

    def _flags(self, audit: bool) -> list[str]:
        # A socket's path must be short, and the folder's may not be.
        tunnel = f"{self.stack.enter_context(tempfile.TemporaryDirectory(dir='/tmp'))}/egress"
        serve(UnixServer(tunnel, connect_handler(self.routes)), self.stack)
        connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": tunnel}}}
        egress = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        }
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["ResponseStarted", "ResponseComplete"],
            "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
        }
        groups = {"admin": "system:masters"}
        tokens = "".join(f"{token},{user},{user},{groups.get(user, 'users')}\n" for user, token in TOKENS.items())
        certificate, key = self.serving_pair
        auditing = [
            f"--audit-policy-file={self._write('audit.json', policy)}",
            f"--audit-log-path={self.folder}/audit.log",
        ]
        return [
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={self.authority.certificate}",
            f"--token-auth-file={self._write('tokens.csv', tokens)}",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--service-account-issuer=lab",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--runtime-config=resource.k8s.io/v1beta1=true",
            "--kubelet-preferred-address-types=InternalIP",
            f"--egress-selector-config-file={self._write('egress.json', egress)}",
            *(auditing if audit else ()),
        ]

    def config(self, user: dict[str, Any], namespace: str = "default", name: str = "lab", **cluster: Any) -> dict:
        defaults = {"server": self.url, "certificate-authority": str(self.authority.certificate)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": {k: v for k, v in (defaults | cluster).items() if v}}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        }

    def write_kubeconfig(self, user: str, namespace: str = "default") -> Path:
        return self._write(f"{user}.kubeconfig", self.config({"token": TOKENS[user]}, namespace))

    def requests(self) -> list[str]:
        """What gputop has asked of the API server so far, as `VERB URI`."""
        lines = (self.folder / "audit.log").read_text().split("\n")[:-1]
        events = (json.loads(line) for line in lines if "kubectl-gputop" in line)
        return [f"{event['verb']} {event['requestURI']}" for event in events]

    @contextlib.contextmanager
    def controllers(self, *extra: str) -> Iterator[None]:
        common = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        manager = [",".join(["--controllers=job,cronjob,deployment,replicaset,statefulset", *extra])]
        with contextlib.ExitStack() as running:
            for name, flags in (("kube-controller-manager", manager), ("kube-scheduler", [])):
                running.callback(Server([program(name), *common, *flags], self.folder / f"{name}.log").stop)
            yield
