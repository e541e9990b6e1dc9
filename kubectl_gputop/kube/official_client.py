"""What we use of the official `kubernetes` package: it reads and merges kubeconfigs, and finds a pod's own cluster.

Its `KubeConfigLoader` is not used, since that runs plugins without a timeout, refreshes OIDC tokens, saves kubeconfigs
and copies keys to temporary files. Import this module only when a kubeconfig is needed.
"""

import base64
import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from kubectl_gputop.http.credentials import unnamed_file
from kubectl_gputop.model.errors import GputopError

Entry = dict[str, Any]
_SECTIONS = ("cluster", "user", "context")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# Only the loader and the API client need these. With pydantic, they would be a third of the time of `job NAME`.
_UNUSED_MODULES = ("kubernetes.client", "oauthlib", "oauthlib.oauth2", "requests_oauthlib")


class _Placeholder(ModuleType):
    """A module in which every name is None."""

    def __getattr__(self, name: str) -> None:
        return None


def import_without(name: str, unused: Iterable[str]) -> ModuleType:
    """Import a module, but neither its top package's `__init__` nor the `unused` modules that it asks for.

    It only saves time. If the module cannot do without them, it is imported in the usual way. Nothing incomplete stays
    in `sys.modules`, so a later import of the library gets all of it.
    """
    package = name.partition(".")[0]
    if package in sys.modules or not (spec := importlib.util.find_spec(package)):
        return importlib.import_module(name)
    placeholders = {module: _Placeholder(module) for module in unused if module not in sys.modules}
    sys.modules.update({package: importlib.util.module_from_spec(spec), **placeholders})
    try:
        with contextlib.suppress(Exception):  # A real fault is raised again by the usual import.
            return importlib.import_module(name)
    finally:
        for module in list(sys.modules):
            if module in placeholders or module.partition(".")[0] == package:
                del sys.modules[module]
    return importlib.import_module(name)


_kube_config = import_without("kubernetes.config.kube_config", _UNUSED_MODULES)


def merge_kubeconfigs(paths: Iterable[str]) -> tuple[str, dict[tuple[str, str], Entry]]:
    """Return the current context, and the entries by section and name. The first file to set either wins."""
    # It would split a path at colons and skip a missing file, so it gets them one at a time.
    merger = _kube_config.KubeConfigMerger("")
    current_context, entries = "", {}
    for path in paths:
        with _kubeconfig_errors(path):
            document = _merge_file(merger, path)
            # The library takes the last file's.
            current_context = current_context or str(document.get("current-context") or "")
            _make_paths_absolute(document, os.path.dirname(os.path.abspath(path)))
            entries = _merged_entries(merger)
    return current_context, entries


def _merge_file(merger: Any, path: str) -> Entry:
    """Merge one file, and return its own document."""
    with contextlib.suppress(_kube_config.ConfigException):  # The library refuses an empty file, which kubectl skips.
        try:
            merger.load_config(path)
        except UnicodeDecodeError:  # kubectl also reads UTF-16, which PowerShell writes.
            with unnamed_file(Path(path).read_text("utf-16").encode()) as copy:
                merger.load_config(copy)
    return merger.config_files.popitem()[1] if merger.config_files else {}


def _merged_entries(merger: Any) -> dict[tuple[str, str], Entry]:
    if not merger.config:
        return {}
    return {
        (section, str(node.value["name"])): dict(node.value.get(section) or {})
        for section in _SECTIONS
        for node in merger.config.value[f"{section}s"]
    }


def _make_paths_absolute(document: Entry, folder: str) -> None:
    """Resolve a kubeconfig's paths against its own folder, before they mix with those of other files and of flags."""
    for section in _SECTIONS:
        for item in document.get(f"{section}s") or ():
            entry = item.get(section) or {}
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
    from kubernetes.client import Configuration
    from kubernetes.config.incluster_config import ConfigException, InClusterConfigLoader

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
        data = _kube_config.FileOrData(fields, key).as_data()
        return data if data is None or isinstance(data, bytes) else base64.b64decode(str(data))
    except OSError as error:
        raise GputopError(f"cannot read the {key} {entry[key]}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise GputopError(f"the {key} {entry[key]} is not a PEM file") from None
    except ValueError:
        raise GputopError(f"{key}-data in the kubeconfig is not base64") from None
