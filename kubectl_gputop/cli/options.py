"""The values of the flags that several commands share. Each command adds its own in a subclass."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click
from click.core import ParameterSource
from msgspec import Struct

from kubectl_gputop.model.errors import UsageError


class Options(Struct, frozen=True, kw_only=True):
    """The flags of every command. The fields have the names of click's parameters."""

    output: str | None
    no_headers: bool
    verbosity: int
    request_timeout: float
    demo: bool
    refresh: bool = False
    interval: float = 0
    label_columns: tuple[str, ...] = ()
    params: Mapping[str, Any]
    """Every flag's value. Those that only make the connection have no field here, but in `ConnectionFlags`."""
    on_command_line: frozenset[str]
    """The names of the fields that were typed, rather than taken from a variable or a default."""
    words: tuple[str, ...]
    """The command and its first argument, for suggesting it again with other flags."""

    def validate(self) -> None:
        """Raise UsageError for flags that contradict each other. It does no I/O."""


class ClusterOptions(Options, frozen=True, kw_only=True):
    """The flags of every command that talks to a cluster."""

    namespace: str | None
    all_namespaces: bool

    source: str
    prometheus_url: str | None
    prometheus_service: str | None
    prometheus_token_file: str | None
    prometheus_token_command: str | None
    prometheus_sigv4: str | None
    prometheus_header: tuple[str, ...]
    prometheus_ca: str | None
    prometheus_selector: str | None
    gpu_resource: tuple[str, ...]
    owner_key: str | None
    kubeconfig: str | None
    context: str | None
    contexts: tuple[str, ...] = ()

    @property
    def namespaced(self) -> bool:
        """Whether the command is about a namespace, unlike those about nodes."""
        return True


OptionsT = TypeVar("OptionsT", bound=Options)


def parse_options(options_type: type[OptionsT], context: click.Context) -> OptionsT:
    values = {name: value for name, value in context.params.items() if name in options_type.__struct_fields__}
    typed = (name for name in context.params if context.get_parameter_source(name) is ParameterSource.COMMANDLINE)
    arguments = (param for param in context.command.params if isinstance(param, click.Argument))
    first = next((context.params[str(argument.name)] for argument in arguments), None)
    words = (str(context.command.name), *([first] if isinstance(first, str) else first or ()))
    return options_type(**values, params=context.params, on_command_line=frozenset(typed), words=words)


def pass_options(options_type: type[OptionsT]) -> Callable[[Callable[[OptionsT], int]], Callable[..., int]]:
    """Make a command's function take one validated Options in place of click's keyword arguments."""

    def decorate(run: Callable[[OptionsT], int]) -> Callable[..., int]:
        @functools.wraps(run)
        def callback(**_: Any) -> int:
            options = parse_options(options_type, click.get_current_context())
            options.validate()
            return run(options)

        return callback

    return decorate


def split_target(target: str | None) -> tuple[str | None, str | None]:
    """Split `[KIND/]NAME` into the kind and the name."""
    if target is None:
        return None, None
    kind, slash, name = target.rpartition("/")
    if not name or (slash and not kind) or "/" in kind:
        raise UsageError(f"a job is named as NAME or KIND/NAME, not {target!r}")
    return kind or None, name
