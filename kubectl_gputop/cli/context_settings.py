"""The settings that a context carries in its kubeconfig extension named `gputop`."""

import os
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from kubectl_gputop.cli.options import ClusterOptions
from kubectl_gputop.model.errors import UsageError

_ADDRESS = ("prometheus_url", "prometheus_service")
CREDENTIALS = ("prometheus_token_file", "prometheus_token_command", "prometheus_sigv4", "prometheus_header")


class _Settings(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    source: Literal["auto", "prometheus", "exporter", "exec", "none"] | None = None
    prometheus_url: str | None = None
    prometheus_service: str | None = None
    prometheus_token_file: str | None = None
    prometheus_token_command: str | None = None
    prometheus_sigv4: str | None = None
    prometheus_header: tuple[str, ...] = ()
    prometheus_ca: str | None = None
    prometheus_selector: str | None = None
    gpu_resource: tuple[str, ...] = ()
    owner_key: str | None = None


def has_address(options: ClusterOptions) -> bool:
    return bool(options.prometheus_url or options.prometheus_service or os.environ.get("PROMETHEUS_ADDRESS"))


def with_settings(options: ClusterOptions, context: str, extension: object) -> ClusterOptions:
    """Fill in what flags and variables leave open. A credential goes only to the address that it came with."""
    try:
        settings: dict[str, Any] = asdict(msgspec.convert(extension, _Settings))
    except msgspec.ValidationError as error:
        keys = ", ".join(_Settings.__struct_encode_fields__)
        raise UsageError(f"the gputop extension of context {context} is wrong: {error}. Its keys are {keys}.") from None
    given = {name: getattr(options, name) for name in settings}
    if options.source == "auto" and "source" not in options.on_command_line:
        given["source"], settings["source"] = None, settings["source"] or "auto"
    if has_address(options):
        settings |= {name: given[name] for name in (*_ADDRESS, *CREDENTIALS, "prometheus_ca")}
    elif any(settings[name] for name in _ADDRESS):
        given |= {name: None for name in CREDENTIALS if name not in options.on_command_line}
    return replace(options, **{name: given[name] or settings[name] for name in settings})
