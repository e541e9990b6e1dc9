"""Describes how to reach a server, and opens connections with its TLS settings and proxy."""

import ipaddress
import os
import ssl
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

import urllib3
from msgspec import Struct

from kubectl_gputop.http.credentials import unnamed_file
from kubectl_gputop.model.errors import GputopError

_POOL_SIZE = 64


class Endpoint(Struct, frozen=True):
    """A server's URL, with the TLS settings and the proxy that lead to it."""

    url: str
    ca_pem: bytes | None = None
    insecure: bool = False
    server_name: str | None = None
    proxy_url: str | None = None
    compress: bool = True

    @property
    def display_url(self) -> str:
        return without_secrets(self.url)

    @property
    def proxy(self) -> str | None:
        return self.proxy_url or proxy_from_environment(self.url, os.environ)


def without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def basic_authorization(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.username is None:
        return None
    login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    return urllib3.make_headers(basic_auth=login)["authorization"]


def proxy_from_environment(url: str, environment: Mapping[str, str]) -> str | None:
    """Choose the proxy by Go's rules, as kubectl does. Python's prefer lower case, and know no CIDR or loopback."""

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name) or ""

    parts = urlsplit(url)
    proxy = variable(f"{parts.scheme}_proxy")
    if not proxy or parts.netloc.partition(":")[0] == "localhost":
        return None
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    entries = ["127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if any(_exempts(entry.strip(), host, port) for entry in entries if entry.strip()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    name, _, entry_port = entry.rpartition(":")
    if entry_port.isdigit() and (":" not in name or name.endswith("]")):
        if int(entry_port) != port:
            return False
        entry = name.strip("[]")
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        entry = entry.removeprefix("*")
        return host.endswith(entry) if entry.startswith(".") else f".{host}".endswith(f".{entry}")


def tls_context(endpoint: Endpoint, certificate_pem: bytes | None) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 its strict mode rejects older EKS and GKE authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if endpoint.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif endpoint.ca_pem:
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_verify_locations(cadata=endpoint.ca_pem.decode("ascii", "ignore"))
        else:
            context.load_default_certs()
            if not context.get_ca_certs():
                import certifi

                context.load_verify_locations(certifi.where())
    except (ssl.SSLError, ValueError) as error:
        raise GputopError(
            f"the certificate authority given for {endpoint.display_url} is not a PEM certificate"
        ) from error
    if certificate_pem:
        _load_client_certificate(context, certificate_pem)
    return context


def _load_client_certificate(context: ssl.SSLContext, pem: bytes) -> None:
    # OpenSSL reads only from files. It needs two, as on macOS every reader of an open file shares one position.
    with unnamed_file(pem) as certificate_path, unnamed_file(pem) as key_path:
        try:
            context.load_cert_chain(certificate_path, key_path, password="")
        except ssl.SSLError as error:
            raise GputopError("the client certificate and key are not a matching PEM pair") from error


def open_pool(endpoint: Endpoint, certificate_pem: bytes | None) -> urllib3.HTTPConnectionPool:
    settings: dict[str, object] = {"maxsize": _POOL_SIZE}
    if endpoint.url.startswith("https"):
        settings["ssl_context"] = tls_context(endpoint, certificate_pem)
        settings["cert_reqs"] = "CERT_NONE" if endpoint.insecure else "CERT_REQUIRED"
        settings["server_hostname"] = endpoint.server_name
        if endpoint.insecure:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return _manager(endpoint.proxy).connection_from_url(endpoint.display_url, pool_kwargs=settings)


def _manager(proxy: str | None) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager()
    if proxy.startswith("socks5"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # Go lets the proxy resolve names, which this library spells socks5h.
        return SOCKSProxyManager(proxy.replace("socks5://", "socks5h://", 1))
    if not is_http_url(proxy):
        raise GputopError("the proxy address must start with http://, https:// or socks5://")
    login = basic_authorization(proxy)
    return urllib3.ProxyManager(without_secrets(proxy), proxy_headers={"Proxy-Authorization": login} if login else None)
