"""The flags that several commands have."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from kubectl_gputop import __version__
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.units import DAY, HOUR, parse_duration

F = TypeVar("F", bound=Callable[..., Any])
VERSION_MESSAGE = "kubectl gputop %(version)s"
FORMATS = ("wide", "json", "yaml", "csv", "name")
SOURCES = ("auto", "prometheus", "exporter", "exec", "none")
_TEMPLATE_FORMATS = {"jsonpath": "TEMPLATE", "jsonpath-file": "FILE", "custom-columns": "HEADER:PATH,..."}
_METRICS = "Metrics (each is also a variable, like GPUTOP_PROMETHEUS_URL)"
_CONNECTION = "Connection (as for kubectl)"
_MAX_DURATION_SECONDS = 10**8
# Sockets and pipes cannot wait for 25 days.
_MAX_TIMEOUT_SECONDS = 7 * DAY


class Duration(click.ParamType[float]):
    """A value like `10m`, as seconds."""

    name = "duration"

    def __init__(self, at_least: str = "0s") -> None:
        self._at_least = at_least

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = parse_duration(str(value))
        if seconds is None:
            self.fail(f"{value!r} is not a duration like 30s, 10m, 6h or 2d.", param, ctx)
        if seconds > _MAX_DURATION_SECONDS:
            self.fail(f"it must be at most {_MAX_DURATION_SECONDS // DAY}d.", param, ctx)
        if seconds < (parse_duration(self._at_least) or 0):
            self.fail(f"it must be at least {self._at_least}.", param, ctx)
        return seconds


class Percent(click.ParamType[float]):
    """A value like `5` or `5%`."""

    name = "percent"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not re.fullmatch(r"\d+(\.\d+)?%?", str(value)) or (percent := float(str(value).rstrip("%"))) > 100:
            self.fail(f"{value!r} is not a percentage from 0 to 100.", param, ctx)
        return percent


class OutputFormat(click.Choice[str]):
    """One of the command's formats, or `FORMAT=TEMPLATE`. A bad template is refused here, before any request."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        name, _, template = str(value).partition("=")
        if name not in _TEMPLATE_FORMATS:
            return super().convert(value, param, ctx)
        if not template:
            self.fail(f"write it as {name}={_TEMPLATE_FORMATS[name]}.", param, ctx)
        from kubectl_gputop.render.template_formats import document_printer

        try:
            if name == "jsonpath-file":
                name, template = "jsonpath", Path(template).read_text(encoding="utf-8")
            document_printer(f"{name}={template}")
        except (UsageError, OSError, UnicodeError) as error:
            self.fail(f"{error}.", param, ctx)
        return f"{name}={template}"


class Flag(click.Option):
    """An option that --help lists under a heading."""

    def __init__(self, *args: Any, section: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


def _is_global(param: click.Parameter) -> bool:
    return isinstance(param, Flag) and param.section in (_METRICS, _CONNECTION)


def _write_sections(formatter: click.HelpFormatter, ctx: click.Context, params: Sequence[click.Parameter]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {}
    for param in params:
        if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
            sections.setdefault(getattr(param, "section", "Options"), []).append(record)
    for title, records in sections.items():
        with formatter.section(title):
            formatter.write_dl(records, col_max=30)


class Command(click.Command):
    """A command that takes flags and prints its help as kubectl does."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        params = self.get_params(ctx)
        _write_sections(formatter, ctx, [param for param in params if not _is_global(param)])
        if any(map(_is_global, params)):
            formatter.write_paragraph()
            formatter.write_text("`kubectl gputop options` lists the connection and metrics flags.")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        switches = {spelling: option for option in options if option.is_flag for spelling in option.opts}
        return super().parse_args(ctx, [part for word in args for part in _as_click_spells(word, switches)])


def _as_click_spells(word: str, switches: dict[str, click.Option]) -> list[str]:
    """Rewrite the spellings that only kubectl takes, such as `-o=json` and `--all-namespaces=true`."""
    name, equals, value = word.partition("=")
    if equals and name in switches and value.lower() in ("true", "false"):
        return [name] if value.lower() == "true" else switches[name].secondary_opts[:1]
    return [name, value] if equals and len(name) == 2 and name[0] == "-" and name != "--" else [word]


def awaits_value(word: str, valued: Collection[str]) -> bool:
    if word.startswith("--"):
        return word in valued
    first_valued = next((at for at, letter in enumerate(word[1:], 1) if f"-{letter}" in valued), None)
    return first_valued == len(word) - 1


def _together(*flags: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that gives a command all these flags, in this order."""

    def decorate(command: F) -> F:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


_output_flag = partial(click.option, cls=Flag, section="Output")
_connection_flag = partial(click.option, cls=Flag, section=_CONNECTION)


def _metrics_flag(name: str, metavar: str | None, text: str, **settings: Any) -> Callable[[F], F]:
    variable = "GPUTOP_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, cls=Flag, section=_METRICS, metavar=metavar, help=text, envvar=variable, **settings)


class _Header(click.types.StringParamType):
    envvar_list_splitter = "\n"


def output(*formats: str) -> Callable[[F], F]:
    return _together(
        _output_flag(
            "-o",
            "--output",
            type=OutputFormat(formats),
            help="Output format; also jsonpath=TEMPLATE, jsonpath-file=FILE and custom-columns=HEADER:PATH,...",
        ),
        _output_flag("--no-headers", is_flag=True, help="Print only the rows: no header and no totals."),
        _output_flag(
            "-v", "--v", "verbosity", default=0, metavar="LEVEL", help="1 logs requests and tracebacks, 2 queries too."
        ),
        _output_flag(
            "--request-timeout",
            type=Duration(),
            default="30s",
            # kubectl's 0 means no limit, and here every wait has one.
            callback=lambda ctx, param, seconds: min(seconds, _MAX_TIMEOUT_SECONDS) or HOUR,
            help="Limit for one request, retries included (30s).",
        ),
        _output_flag("--demo", is_flag=True, help="Use a simulated cluster."),
        click.version_option(__version__, message=VERSION_MESSAGE),
    )


refresh = _together(
    _output_flag("-r", "--refresh", "-w", "--watch", "refresh", is_flag=True, help="Keep it up to date until Ctrl-C."),
    _output_flag("--interval", type=Duration("100ms"), default="2s", help="Time between frames (2s)."),
)
scope = _together(
    click.option("-n", "--namespace", metavar="NAME", help="Look in this namespace, not the context's."),
    click.option("-A", "--all-namespaces", is_flag=True, help="Look in all namespaces."),
)
# Nodes belong to no namespace. As in kubectl, the flags are accepted all the same.
unused_scope = _together(
    click.option("-n", "--namespace", hidden=True), click.option("-A", "--all-namespaces", is_flag=True, hidden=True)
)
contexts = click.option(
    "--contexts",
    metavar="NAMES",
    multiple=True,
    callback=lambda ctx, param, values: tuple(name.strip() for names in values for name in names.split(",")),
    help="Ask several clusters at once, as in a,b,'prod-*'.",
)
owner = click.option("--owner", metavar="NAME", help="Only the jobs of this owner.")
label_columns = _output_flag(
    "-L",
    "--label-columns",
    metavar="KEY",
    multiple=True,
    callback=lambda ctx, param, values: tuple(key for keys in values for key in keys.split(",") if key),
    help="Show this label as a column; repeatable.",
)
log = _output_flag("--log", metavar="FILE", help="Append a CSV line for each GPU and sample.")
idleness = _together(
    click.option("--for", "idle_seconds", type=Duration("1s"), default="30m", help="Idle means idle this long (30m)."),
    click.option("--below", type=Percent(), default="5", help="Idle means at or below this duty cycle (5)."),
)
cluster = _together(
    _metrics_flag("--source", None, "Where samples come from (auto).", type=click.Choice(SOURCES), default="auto"),
    _metrics_flag("--prometheus-url", "URL", "Query this address directly."),
    _metrics_flag("--prometheus-service", "NS/NAME[:PORT][/PREFIX]", "Query this Service through the API server."),
    _metrics_flag("--prometheus-token-file", "FILE", "Bearer token for --prometheus-url."),
    _metrics_flag("--prometheus-token-command", "COMMAND", "A command that prints that token."),
    _metrics_flag("--prometheus-sigv4", "REGION", "Sign the requests to --prometheus-url, for Amazon."),
    _metrics_flag(
        "--prometheus-header", "'NAME: VALUE'", "Send this header; repeatable.", multiple=True, type=_Header()
    ),
    _metrics_flag("--prometheus-ca", "FILE", "Certificate authority of --prometheus-url."),
    _metrics_flag("--prometheus-selector", "MATCHERS", "Narrow a shared store, as in 'cluster=\"a\"'."),
    _metrics_flag("--gpu-resource", "NAME", "Count this resource as a GPU too; repeatable.", multiple=True),
    _metrics_flag("--owner-key", "KEY", "The label or annotation that names a job's owner at your site."),
    _connection_flag("--kubeconfig", metavar="FILE"),
    _connection_flag("--context", metavar="NAME"),
    _connection_flag("--cluster", metavar="NAME"),
    _connection_flag("--user", metavar="NAME"),
    _connection_flag("-s", "--server", metavar="URL"),
    _connection_flag("--token", metavar="TOKEN"),
    _connection_flag("--as", "as_user", metavar="USER"),
    _connection_flag("--as-group", metavar="GROUP", multiple=True),
    _connection_flag("--as-uid", metavar="UID"),
    _connection_flag("--certificate-authority", metavar="FILE"),
    _connection_flag("--client-certificate", metavar="FILE"),
    _connection_flag("--client-key", metavar="FILE"),
    _connection_flag("--tls-server-name", metavar="NAME"),
    _connection_flag("--insecure-skip-tls-verify", is_flag=True),
    _connection_flag("--disable-compression", is_flag=True),
    _connection_flag("--username", hidden=True),
    _connection_flag("--password", hidden=True),
    _connection_flag("--cache-dir", hidden=True),
)


@click.command(help="The connection and metrics flags of all commands.")
@click.pass_context
def options(ctx: click.Context) -> int:
    """Print the flags that, as with kubectl, a command's own help leaves out."""
    formatter = ctx.make_formatter()
    formatter.write_text("Every command that talks to a cluster takes these flags.")
    _write_sections(formatter, ctx, click.command()(cluster(lambda: None)).params)
    click.echo(formatter.getvalue(), nl=False)
    return 0
