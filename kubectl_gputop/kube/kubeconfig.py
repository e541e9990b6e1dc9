"""Chooses the cluster and user that kubectl would, from kubeconfig files and kubectl's connection flags.

The `kubernetes` package reads the files (see `official_client`). The flags, impersonation and the namespace are added
here, since that package lacks them or treats them unlike kubectl.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from kubectl_gputop.http.endpoint import Endpoint, is_http_url
from kubectl_gputop.model.errors import GputopError, UsageError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
IN_CLUSTER = "in-cluster"
"""The name that stands in for a context's when a pod's service account is used."""

Entry = dict[str, Any]
_FLAG_OF_KEY = {"as": "as_user", "as-groups": "as_group"}


class ConnectionFlags(Struct, frozen=True, kw_only=True):
    """The connection flags that kubectl has. Each one that is set overrides the kubeconfig."""

    kubeconfig: str | None = None
    context: str | None = None
    cluster: str | None = None
    user: str | None = None
    server: str | None = None
    token: str | None = None
    username: str | None = None
    password: str | None = None
    client_certificate: str | None = None
    client_key: str | None = None
    certificate_authority: str | None = None
    tls_server_name: str | None = None
    insecure_skip_tls_verify: bool | None = None
    disable_compression: bool | None = None
    as_user: str | None = None
    as_uid: str | None = None
    as_group: tuple[str, ...] = ()


class Context(Struct, frozen=True, kw_only=True):
    """The selected cluster, user and namespace, with the flags applied."""

    name: str
    namespace: str
    endpoint: Endpoint
    cluster: Entry
    user: Entry
    impersonation: tuple[tuple[str, str], ...]
    settings: object = None
    """The context's extension named `gputop`."""

    def __repr__(self) -> str:
        return f"Context({self.name!r})"


class Kubeconfig(Struct):
    """The merged contents of the kubeconfig files."""

    current_context: str = ""
    entries: dict[tuple[str, str], Entry] = {}
    """The key is the section (`cluster`, `user` or `context`) and the name."""

    def names(self, section: str) -> list[str]:
        return sorted(name for kind, name in self.entries if kind == section)


def load_kubeconfig(explicit: str | None, environment: Mapping[str, str] = os.environ) -> Kubeconfig:
    """Merge the file of --kubeconfig, or else those of KUBECONFIG, or else the default one."""
    from kubectl_gputop.kube.official_client import merge_kubeconfigs

    if explicit:
        paths = [explicit]
    else:
        search_path = environment.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
        paths = [path for path in search_path.split(os.pathsep) if path and os.path.exists(path)]
    return Kubeconfig(*merge_kubeconfigs(paths))


def resolve_context(flags: ConnectionFlags, environment: Mapping[str, str] = os.environ) -> Context:
    config = load_kubeconfig(flags.kubeconfig, environment)
    name = flags.context or config.current_context
    context = _entry(config, "context", name, required=True)
    cluster = _entry(config, "cluster", flags.cluster or context.get("cluster"), required=bool(flags.cluster))
    user = _entry(config, "user", flags.user or context.get("user"), required=bool(flags.user))
    namespace = context.get("namespace")
    if not (cluster.get("server") or flags.server):
        cluster, user, pod_namespace = _in_cluster(environment, config)
        name, namespace = IN_CLUSTER, namespace or pod_namespace
    cluster, user = _with_cluster_flags(cluster, flags), _with_user_flags(user, flags)
    return Context(
        name=name,
        namespace=str(namespace or "default"),
        endpoint=_endpoint(cluster),
        cluster=cluster,
        user=user,
        impersonation=_impersonation(user),
        settings=extension(context, "gputop"),
    )


def extension(entry: Entry, name: str) -> object:
    items = (item for item in entry.get("extensions") or () if isinstance(item, dict))
    return next((item.get("extension") for item in items if item.get("name") == name), None)


def _entry(config: Kubeconfig, section: str, name: object, required: bool) -> Entry:
    if name and required and (section, str(name)) not in config.entries:
        known = ", ".join(config.names(section)) or "none"
        raise GputopError(f'the kubeconfig has no {section} "{name}"; it has: {known}')
    return config.entries.get((section, str(name)), {})


def _in_cluster(environment: Mapping[str, str], config: Kubeconfig) -> tuple[Entry, Entry, str | None]:
    from kubectl_gputop.kube.official_client import in_cluster_entries

    entries = in_cluster_entries(SERVICE_ACCOUNT, environment)
    if entries is None:
        if contexts := config.names("context"):
            raise GputopError(f"no context with a server is selected. Pass --context, one of: {', '.join(contexts)}")
        raise GputopError("no kubeconfig found. Set KUBECONFIG or pass --kubeconfig; --demo shows a simulated cluster.")
    namespace = environment.get("POD_NAMESPACE")
    if not namespace and (SERVICE_ACCOUNT / "namespace").is_file():
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    return *entries, namespace


def _set_by_flags(flags: ConnectionFlags, *keys: str) -> Entry:
    """Return those of these kubeconfig keys for which the flag of the same name is given."""
    return {key: value for key in keys if (value := getattr(flags, _FLAG_OF_KEY.get(key) or key.replace("-", "_")))}


def _with_cluster_flags(cluster: Entry, flags: ConnectionFlags) -> Entry:
    cluster = dict(cluster)
    if flags.insecure_skip_tls_verify or flags.certificate_authority:
        for key in ("certificate-authority", "certificate-authority-data", "insecure-skip-tls-verify"):
            cluster.pop(key, None)
    if flags.server:
        cluster.pop("tls-server-name", None)
    keys = ("server", "certificate-authority", "insecure-skip-tls-verify", "tls-server-name", "disable-compression")
    return cluster | _set_by_flags(flags, *keys)


def _with_user_flags(user: Entry, flags: ConnectionFlags) -> Entry:
    replaced = {
        "tokenFile": flags.token,
        "client-certificate-data": flags.client_certificate,
        "client-key-data": flags.client_key,
    }
    keys = ("token", "username", "password", "client-certificate", "client-key", "as", "as-uid", "as-groups")
    return {key: value for key, value in user.items() if not replaced.get(key)} | _set_by_flags(flags, *keys)


def _endpoint(cluster: Entry) -> Endpoint:
    from kubectl_gputop.kube.official_client import read_pem

    ca_pem = read_pem(cluster, "certificate-authority")
    insecure = bool(cluster.get("insecure-skip-tls-verify"))
    if ca_pem and insecure:
        raise GputopError("a certificate authority and insecure-skip-tls-verify exclude each other; drop one")
    url = str(cluster["server"])
    if "://" not in url:
        url = f"{'https' if ca_pem or insecure else 'http'}://{url}"
    if not is_http_url(url):
        raise GputopError("the cluster's server must be a URL like https://host:6443")
    return Endpoint(
        url=url,
        ca_pem=ca_pem,
        insecure=insecure,
        server_name=cluster.get("tls-server-name") or None,
        proxy_url=cluster.get("proxy-url") or None,
        compress=not cluster.get("disable-compression"),
    )


def _impersonation(user: Entry) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if user.get("as-uid"):
        headers.append(("Impersonate-Uid", user["as-uid"]))
    if user.get("as"):
        headers.append(("Impersonate-User", user["as"]))
    elif headers:
        raise UsageError("impersonating a group or uid needs a user as well: add --as")
    if not all(str(value).isprintable() for _, value in headers):
        raise UsageError("a name to impersonate may not hold control characters")
    # http.client sends Latin-1, and the API server reads UTF-8.
    return tuple((name, str(value).encode().decode("latin-1")) for name, value in headers)
