"""Finds the words that can complete a command line."""

import contextlib
from collections.abc import Iterable, Sequence

import click

from kubectl_gputop.cli.dispatch import COMMANDS, find_command, load_command
from kubectl_gputop.cli.options import parse_options
from kubectl_gputop.threads import spawn

_TIMEOUT_SECONDS = 4
# Cobra's directives.
_FILES, _NO_FILES = ":0", ":4"


def complete(words: Sequence[str]) -> list[str]:
    """Return the candidates for the last word, followed by a directive."""
    *typed, partial = words or [""]
    position = find_command(typed)
    command = load_command("job" if position is None else typed[position])
    if command is None:
        return [_NO_FILES]
    args = typed if position is None else [*typed[:position], *typed[position + 1 :]]
    options = {name: param for param in command.params if isinstance(param, click.Option) for name in param.opts}
    option, partial = _awaited_option(options, args, partial)
    if option and option.metavar == "FILE":
        return [_FILES]
    candidates: Iterable[str]
    if option is None and partial.startswith("-"):
        candidates = [*(name for name, param in options.items() if not param.hidden), "--help"]
    elif option is None and position is None:
        candidates = COMMANDS
    else:
        candidates = _values(command, option, args, partial)
    return [*sorted({word for word in candidates if word.startswith(partial) and word.isprintable()}), _NO_FILES]


def _awaited_option(options: dict[str, click.Option], args: list[str], partial: str) -> tuple[click.Option | None, str]:
    """Return the flag whose value is being typed, if any, and the value so far. That flag is taken off `args`."""
    flag, equals, value = partial.partition("=")
    if equals and flag in options:
        return options[flag], value
    if args and args[-1] in options and not options[args[-1]].is_flag:
        return options[args.pop()], partial
    return None, partial


def _values(command: click.Command, option: click.Option | None, args: list[str], partial: str) -> Iterable[str]:
    """Return the values of a flag or, without one, of the command's argument."""
    if option and isinstance(option.type, click.Choice):
        return option.type.choices
    if option and option.name in ("only", "skip"):
        from kubectl_gputop.rules.catalog import RULE_IDS

        return RULE_IDS
    with contextlib.suppress(Exception):  # An error here would land in the middle of the user's line.
        wanted = str(option.name if option else command.name)
        return spawn(_look_up, command, args, wanted, partial).result(_TIMEOUT_SECONDS)
    return ()


def _look_up(command: click.Command, args: list[str], wanted: str, partial: str) -> list[str]:
    """Ask the cluster. `wanted` is the name of the flag, or of the command whose argument is being completed."""
    from kubectl_gputop.cli.complete_cluster import CompletionOptions, names_in_cluster

    for param in command.params:
        param.required = False  # The line is unfinished.
    with command.make_context(command.name, args) as context:
        options = parse_options(CompletionOptions, context)
    return names_in_cluster(options, wanted, partial)
