"""`kubectl_complete-gputop`: kubectl gives it the words so far, the unfinished one last."""

import contextlib
import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from kubectl_gputop.cli.main import COMMANDS, find_command, load_command
from kubectl_gputop.model.findings import RULE_IDS
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.threads import spawn

if TYPE_CHECKING:
    from kubectl_gputop.cli.session import Session

_PATIENCE_SECONDS = 4
# Cobra's directives.
_FILES, _NO_FILES = ":0", ":4"


def complete(words: Sequence[str]) -> list[str]:
    *typed, partial = words or [""]
    position = find_command(typed)
    command = load_command("job" if position is None else typed[position])
    if command is None:
        return [_NO_FILES]
    args = [word for at, word in enumerate(typed) if at != position]
    options = {name: one for one in command.params if isinstance(one, click.Option) for name in one.opts}
    flag, equals, value = partial.partition("=")
    option: click.Option | None = None
    if equals and flag in options:
        option, partial = options[flag], value
    elif args and args[-1] in options and not options[args[-1]].is_flag:
        option = options[args.pop()]
    if option and option.metavar == "FILE":
        return [_FILES]
    found: Iterable[str] = ()
    if option is None and partial.startswith("-"):
        found = [*(name for name, one in options.items() if not one.hidden), "--help"]
    elif option is None and position is None:
        found = COMMANDS
    elif option and isinstance(option.type, click.Choice):
        found = option.type.choices
    elif option and option.name in ("only", "skip"):
        found = RULE_IDS
    else:
        with contextlib.suppress(Exception):  # An error here would land in the middle of the user's line.
            wanted = str(option.name if option else command.name)
            found = spawn(_look_up, command, args, wanted, partial).result(_PATIENCE_SECONDS)
    return [*sorted({one for one in found if one.startswith(partial) and one.isprintable()}), _NO_FILES]


def _look_up(command: click.Command, args: list[str], wanted: str, partial: str) -> list[str]:
    from kubectl_gputop.cli.job import split_name
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.discovery.api_types import PartialObjectMetadata
    from kubectl_gputop.discovery.kinds import KINDS
    from kubectl_gputop.kube.api_discovery import NAMESPACES, NODES
    from kubectl_gputop.kube.kubeconfig import load_kubeconfig
    from kubectl_gputop.kube.login import terminal_taken

    terminal_taken.set()
    with command.make_context(command.name, args) as context:
        given: dict[str, Any] = context.params
        if wanted in ("context", "cluster", "user"):
            return load_kubeconfig(given["kubeconfig"]).names(wanted)
        if wanted == "kind":
            return ["pod", *(adapter.name.kind.lower() for adapter in KINDS.values())]
        if resource := {"namespace": NAMESPACES, "node": NODES, "nodes": NODES}.get(wanted):
            return (
                Session(given)
                .cluster.list(resource, None, PartialObjectMetadata, lambda one: one.metadata.name, True)
                .items
            )
        name = split_name(given.get("target"))[1]
        if wanted in ("job", "check") and not name:
            jobs = _jobs(Session(given))
            kind, slash, _ = partial.rpartition("/")
            return [f"{kind}{slash}{job.name}" for job in jobs if not kind or job.kind.matches(kind)]
        if wanted == "instance":
            return [one.pod.name for job in _jobs(Session(given)) if job.name == name for one in job.instances]
    return []


def _jobs(session: "Session") -> list[Job]:
    from kubectl_gputop.collect.inventory import Inventory
    from kubectl_gputop.model.reports import Question

    world = Inventory(session.cluster, Question(session.namespace), session.resources).world()
    return [job for job in world.jobs if job.uses_gpus or job.training]


def main() -> NoReturn:
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115 It is open until the program ends.
    print("\n".join(complete(sys.argv[1:])), flush=True)
    os._exit(0)
