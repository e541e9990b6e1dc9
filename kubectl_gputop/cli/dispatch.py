"""Finds the command word, runs the command, and turns errors into exit codes."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module

import click

from kubectl_gputop import __version__
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.terminal import say
from kubectl_gputop.model.errors import GputopError

PROGRAM = "kubectl gputop"
COMMANDS = (
    "job",
    "why",
    "wait",
    "fit",
    "node",
    "device",
    "host",
    "idle",
    "usage",
    "events",
    "check",
    "doctor",
    "options",
)
PLURALS = {"jobs": "job", "nodes": "node", "devices": "device", "hosts": "host"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name)


def load_command(word: str) -> click.Command | None:
    name = PLURALS.get(word, word)
    if name not in COMMANDS:
        return None
    module = "flags" if name == "options" else name
    command: click.Command = getattr(import_module(f"{__package__}.{module}"), name)
    return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message=flags.VERSION_MESSAGE)
def gputop() -> None:
    """Which jobs hold the cluster's GPUs, and are those GPUs working?

    Without a command it runs `job`. Flags may stand before or after the command.

    \b
    Examples:
      kubectl gputop -A                  # every GPU job in the cluster
      kubectl gputop job llama -n nlp    # one job's instances and devices
      kubectl gputop -A --refresh        # a live view
      kubectl gputop -A --demo           # try it without a cluster
    """


def find_command(args: Sequence[str]) -> int | None:
    """Return the position of the first word that is neither a flag nor a flag's value."""
    position = 0
    while position < len(args):
        word = args[position]
        if not word.startswith("-") or word == "-":
            return position
        position += 2 if flags.awaits_value(word, _valued_flags(word)) else 1
    return None


def _valued_flags(word: str) -> set[str]:
    """Return the flags that take a value. Other commands are loaded only for a flag that `job` lacks."""
    valued: set[str] = set()
    for name in COMMANDS:
        command = load_command(name)
        options = [param for param in command.params if isinstance(param, click.Option)] if command else []
        valued.update(spelling for option in options if not option.is_flag for spelling in option.opts)
        if word[:2] in valued or any(word.partition("=")[0] in option.opts for option in options):
            break
    return valued


def command_first(args: Sequence[str]) -> list[str]:
    position = find_command(args)
    if position is None:
        return list(args) if args and set(args) <= {"-h", "--help", "--version"} else ["job", *args]
    word, rest = args[position], [*args[:position], *args[position + 1 :]]
    if word == "help":
        return [*rest[:1], "--help"]
    if word == "version":
        return ["--version"]
    if PLURALS.get(word, word) not in COMMANDS:
        raise click.UsageError(
            f'unknown command "{word}": use {", ".join(COMMANDS)}. For a job of that name, put `job` first.'
        )
    return [word, *rest]


def dispatch(args: Sequence[str]) -> int:
    try:
        code = gputop.main(command_first(args), PROGRAM, standalone_mode=False)
        sys.stdout.flush()
        return code if isinstance(code, int) else 0
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        _report(f"{error.format_message()} See `{context.command_path if context else PROGRAM} --help`.")
        return 2
    except GputopError as error:
        _report(str(error))
        return error.exit_code
    except Exception as error:
        _report(f"a bug in gputop ({type(error).__name__}: {error}). Run it with -v 1 for the traceback.")
        return 3


def _report(message: str) -> None:
    logging.getLogger(__name__).info("the command failed", exc_info=True)
    say(f"error: {message}")
