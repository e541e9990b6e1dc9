"""Gets a credential for a kubeconfig's user.

Exec plugins are run here, because the `kubernetes` package gives them no timeout, ignores `interactiveMode`, and goes
on anonymously when one fails.
"""

import base64
import contextlib
import json
import os
import sys
import threading
import time
from datetime import datetime

import msgspec

from kubectl_gputop.http.credentials import TOKEN_FILE_SECONDS, Credential, bearer, run_login_command, token_from_file
from kubectl_gputop.http.transport import DECODE_ERRORS
from kubectl_gputop.kube.kubeconfig import ConnectionFlags, Context, Entry, extension, resolve_context
from kubectl_gputop.model.errors import GputopError

# Long enough to finish a login in a browser.
_LOGIN_SECONDS = 300

# The logins of several clusters take turns, since each may prompt.
_terminal_lock = threading.Lock()
terminal_taken = threading.Event()
"""Set under the live screen and in shell completion, where a plugin must not prompt or print."""


class _ExecStatus(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _ExecStatus


def load_credentials(context: Context, flags: ConnectionFlags, timeout: float) -> Credential:
    """Return the user's credential, trying the ways to log in in kubectl's order."""
    from kubectl_gputop.kube.official_client import read_pem

    if context.endpoint.url.startswith("http:"):
        return Credential()  # As kubectl: credentials never travel in the clear.
    user = context.user
    certificate, key = read_pem(user, "client-certificate"), read_pem(user, "client-key")
    pem = certificate + b"\n" + (key or b"") if certificate else None
    if authorization := _static_authorization(user):
        return Credential(authorization, pem, time.time() + TOKEN_FILE_SECONDS if user.get("tokenFile") else None)
    if user.get("auth-provider"):
        return _from_auth_provider(context, flags, timeout)
    if user.get("exec") and not pem:
        return _from_plugin(context, timeout)
    return Credential(certificate_pem=pem)


def _static_authorization(user: Entry) -> str | None:
    """Return the Authorization header for the user's token file, token or password, in that order."""
    if user.get("tokenFile") and (os.path.exists(user["tokenFile"]) or not user.get("token")):
        return token_from_file(user["tokenFile"]).authorization
    if user.get("token"):
        return bearer(str(user["token"]), "the kubeconfig's token")
    if user.get("username"):
        login = f"{user['username']}:{user.get('password') or ''}"
        return f"Basic {base64.b64encode(login.encode()).decode()}"
    return None


def _from_plugin(context: Context, timeout: float) -> Credential:
    plugin = context.user["exec"]
    command, api_version = plugin.get("command"), plugin.get("apiVersion")
    if not (command and api_version):
        raise GputopError("the kubeconfig's exec entry needs a command and an apiVersion")
    mode = plugin.get("interactiveMode")
    # The mode is about stdin alone. In any mode, a plugin may print a code and wait for the user's browser.
    user_can_respond = not terminal_taken.is_set()
    interactive = user_can_respond and mode != "Never" and bool(sys.stdin and sys.stdin.isatty())
    if mode == "Always" and not interactive:
        raise GputopError(f"the login command {command} needs a terminal (interactiveMode: Always)")
    with _terminal_lock if user_can_respond else contextlib.nullcontext():
        output = run_login_command(
            [command, *map(str, plugin.get("args") or ())],
            max(_LOGIN_SECONDS, timeout) if user_can_respond else timeout,
            _plugin_environment(context, interactive),
            interactive,
            plugin.get("installHint") or "",
            show_stderr=user_can_respond,
        )
    return _decode_exec_credential(output, command, api_version)


def _plugin_environment(context: Context, interactive: bool) -> dict[str, str]:
    plugin = context.user["exec"]
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(context)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {str(item["name"]): str(item.get("value", "")) for item in plugin.get("env") or ()}
    return {**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)}


def _decode_exec_credential(output: bytes, command: str, api_version: str) -> Credential:
    try:
        exec_credential = msgspec.json.decode(output, type=_ExecCredential)
    except DECODE_ERRORS:
        raise GputopError(f"the login command {command} did not print an ExecCredential") from None
    status = exec_credential.status
    if exec_credential.api_version != api_version:
        raise GputopError(f"the login command {command} speaks {exec_credential.api_version}, not {api_version}")
    if not status.token and not (status.client_certificate_data and status.client_key_data):
        raise GputopError(f"the login command {command} gave neither a token nor a certificate and key")
    pem = f"{status.client_certificate_data}\n{status.client_key_data}".encode()
    return Credential(
        bearer(status.token, f"the output of {command}") if status.token else None,
        pem if status.client_certificate_data else None,
        status.expiration_timestamp.timestamp() if status.expiration_timestamp else None,
    )


def _cluster_info(context: Context) -> dict[str, object]:
    endpoint = context.endpoint
    info = {
        "server": endpoint.url,
        "tls-server-name": endpoint.server_name,
        "insecure-skip-tls-verify": endpoint.insecure,
        "certificate-authority-data": base64.b64encode(endpoint.ca_pem or b"").decode(),
        "proxy-url": endpoint.proxy_url,
        "config": extension(context.cluster, "client.authentication.k8s.io/exec"),
    }
    return {key: value for key, value in info.items() if value}


def _from_auth_provider(context: Context, flags: ConnectionFlags, timeout: float) -> Credential:
    provider = context.user["auth-provider"].get("name")
    if provider != "oidc":
        raise GputopError(f"kubectl no longer has the {provider} auth provider; use its exec credential plugin")
    credential = _stored_id_token(flags)
    if credential is None or (credential.expires_at or 0) < time.time() + 5:
        # A refresh spends the refresh token, so it is left to kubectl, which stores the new one.
        selection = {
            "kubeconfig": flags.kubeconfig,
            "context": context.name,
            "user": flags.user,
            "cluster": flags.cluster,
        }
        options = [f"--{name}={value}" for name, value in selection.items() if value]
        run_login_command(["kubectl", *options, "get", "--raw=/version"], timeout)
        credential = _stored_id_token(flags)
    if credential is None:
        raise GputopError("the kubeconfig's oidc entry has no id-token. Log in again.")
    return credential


def _stored_id_token(flags: ConnectionFlags) -> Credential | None:
    token = (resolve_context(flags).user["auth-provider"].get("config") or {}).get("id-token") or ""
    try:
        expires_at = float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (*DECODE_ERRORS, IndexError, KeyError, TypeError):
        return None
    return Credential(bearer(token, "the kubeconfig's id-token"), expires_at=expires_at)
