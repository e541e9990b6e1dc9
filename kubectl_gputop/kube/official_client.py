"""What we use of the official `kubernetes` package: merging kubeconfigs, and static and in-cluster credentials.

The package takes a tenth of a second to import, so this module is imported only when a kubeconfig is needed. Its
loader is shown nothing but a user's static credentials. It therefore never runs a plugin, refreshes an OIDC token,
saves a kubeconfig or copies a key to a temporary file.
"""

import base64
import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.incluster_config import InClusterConfigLoader
from kubernetes.config.kube_config import FileOrData, KubeConfigLoader, KubeConfigMerger

from kubectl_gputop.http.credentials import bearer, unnamed_file
from kubectl_gputop.model.errors import GputopError

Entry = dict[str, Any]

_SECTIONS = ("cluster", "user", "context")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def merge_kubeconfigs(paths: Iterable[str]) -> tuple[str, dict[tuple[str, str], Entry]]:
    """Return the current context, and the entries by section and name. The first file to set either wins."""
    merger = KubeConfigMerger("")  # It would split a path at colons and skip a missing file, so we pass them singly.
    current_context, entries = "", {}
    for path in paths:
        with _kubeconfig_errors(path):
            document = _merge_file(merger, path)
            # The library takes the last file's.
            current_context = current_context or str(document.get("current-context") or "")
            for section in _SECTIONS:
                for item in document.get(f"{section}s") or ():
                    _make_paths_absolute(item.get(section) or {}, os.path.dirname(os.path.abspath(path)))
            entries = {
                (section, str(node.value["name"])): dict(node.value.get(section) or {})
                for section in (_SECTIONS if merger.config else ())
                for node in merger.config.value[f"{section}s"]
            }
    return current_context, entries


def _merge_file(merger: Any, path: str) -> Entry:
    """Merge one file, and return its own document."""
    with contextlib.suppress(ConfigException):  # The library refuses an empty file, which kubectl skips.
        try:
            merger.load_config(path)
        except UnicodeDecodeError:  # kubectl also reads UTF-16, which PowerShell writes.
            with unnamed_file(Path(path).read_text("utf-16").encode()) as copy:
                merger.load_config(copy)
    return merger.config_files.popitem()[1] if merger.config_files else {}


def _make_paths_absolute(entry: Entry, folder: str) -> None:
    """A path in a kubeconfig is relative to that file, but one from a flag is relative to the working directory."""
    entry.update({key: os.path.join(folder, entry[key]) for key in _PATH_KEYS if entry.get(key)})
    if os.sep in (entry.get("exec") or {}).get("command", ""):
        entry["exec"]["command"] = os.path.join(folder, entry["exec"]["command"])


@contextlib.contextmanager
def _kubeconfig_errors(path: str) -> Iterator[None]:
    """Replace the libraries' messages, which quote the file and so may hold a token."""
    try:
        yield
    except OSError as error:
        raise GputopError(f"cannot read the kubeconfig {path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise GputopError(f"the kubeconfig {path} is not valid YAML{where}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise GputopError(f"{path} is not a kubeconfig; check it with `kubectl config view`") from None


def in_cluster_entries(service_account: Path, environment: Mapping[str, str]) -> tuple[Entry, Entry] | None:
    """Return the cluster and user entries of the pod's service account, or None outside a pod."""
    token, authority = service_account / "token", service_account / "ca.crt"
    # The library insists on a CA file. Without one, kubectl trusts the system's authorities.
    loader = InClusterConfigLoader(str(token), str(authority if authority.is_file() else token), environ=environment)
    configuration = Configuration()
    try:
        loader.load_and_set(configuration)
    except ConfigException:
        return None
    except (OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", "a file is not text")
        raise GputopError(f"cannot read the service account in {service_account}: {cause}") from None
    cluster = {"server": configuration.host, "certificate-authority": str(authority) if authority.is_file() else None}
    return cluster, {"tokenFile": str(token)}


def read_pem(entry: Entry, key: str) -> bytes | None:
    """Return the certificate or key that an entry has inline, as `KEY-data`, or names as a file, as `KEY`."""
    fields = {name: value for name, value in entry.items() if value}
    try:
        data = FileOrData(fields, key).as_data()
        return data if data is None or isinstance(data, bytes) else base64.b64decode(str(data))
    except OSError as error:
        raise GputopError(f"cannot read the {key} {entry[key]}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise GputopError(f"the {key} {entry[key]} is not a PEM file") from None
    except ValueError:
        raise GputopError(f"{key}-data in the kubeconfig is not base64") from None


def static_authorization(user: Entry) -> str | None:
    """Return the Authorization header for the user's token file, token or password, if there is one."""
    # kubectl prefers the file to the inline token, and the library the reverse.
    if user.get("tokenFile") and (os.path.exists(user["tokenFile"]) or not user.get("token")):
        return _bearer_header({"tokenFile": user["tokenFile"]}, user["tokenFile"])
    if user.get("token"):
        return _bearer_header({"token": str(user["token"])}, "the kubeconfig's token")
    if user.get("username"):
        # The library encodes these as Latin-1, and kubectl as UTF-8.
        login = {key: str(user.get(key) or "").encode().decode("latin-1") for key in ("username", "password")}
        return _load_header(login)
    return None


def _bearer_header(user: Entry, origin: str) -> str:
    try:
        header = _load_header(user)
    except OSError as error:
        raise GputopError(f"cannot read the token file {origin}: {error.strerror}") from error
    except UnicodeDecodeError:
        header = ""
    # The library keeps a file's byte order mark and final newline.
    return bearer(header.removeprefix("Bearer ").removeprefix("\ufeff"), origin)


def _load_header(user: Entry) -> str:
    kubeconfig = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": user}],
    }
    configuration = Configuration()
    KubeConfigLoader(kubeconfig, active_context="only").load_and_set(configuration)
    return str(configuration.api_key.get("BearerToken", ""))
