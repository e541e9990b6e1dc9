"""`job` and `job NAME`."""

from typing import Any

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.findings import RuleOptions
from kubectl_gputop.model.reports import Question
from kubectl_gputop.model.selectors import parse_selector


def split_name(target: str | None, kind: str | None = None) -> tuple[str | None, str | None]:
    """`[KIND/]NAME` as kind and name."""
    if target is None:
        return kind, None
    spelled, slash, name = target.rpartition("/")
    if not name or (slash and not spelled) or "/" in spelled:
        raise UsageError(f"a job is named as NAME or KIND/NAME, not {target!r}")
    return spelled or kind, name


@click.command(cls=flags.Command)
@click.argument("target", metavar="[[KIND/]NAME]", required=False)
@flags.scope
@click.option("-l", "--selector", default="", metavar="LABELS", help="Only jobs with these labels.")
@click.option("-T", "--type", "kind", metavar="KIND", help="Only jobs of this kind, spelled as for kubectl.")
@click.option("--all", "everything", is_flag=True, help="Also finished jobs, and training jobs without GPUs.")
@click.option(
    "--sort-by",
    type=click.Choice(["gpus", "duty", "memory", "age", "name"]),
    default="gpus",
    help="Largest first.",
)
@click.option("-i", "--instance", metavar="POD", help="With NAME: only this instance.")
@click.option("--since", type=flags.Duration("1m"), help="With NAME: each instance's history over this long.")
@flags.output(*flags.FORMATS)
@flags.refresh
@flags.cluster
def job(target: str | None, **given: Any) -> None:
    """Jobs and their GPUs; with NAME, each instance's devices.

    \b
    Examples:
      kubectl gputop job -A --sort-by duty
      kubectl gputop job pytorchjob/llama -n nlp
      kubectl gputop job llama -n nlp -i llama-worker-5 --refresh
      kubectl gputop job llama -n nlp --since 6h
    """
    from kubectl_gputop.cli.session import Session
    from kubectl_gputop.render import views

    kind, name = split_name(target, given["kind"])
    for flag, example in (("instance", "-i POD"), ("since", "--since 6h")):
        if not name and given[flag]:
            raise UsageError(f"--{flag} needs a job: kubectl gputop job NAME {example}")
    if name and given["selector"]:
        raise UsageError("give a job's name or -l, not both")
    selector = parse_selector(given["selector"])
    session = Session(given)
    question = Question(
        session.namespace,
        name,
        kind,
        given["instance"],
        selector,
        given["everything"],
        given["sort_by"],
        temperatures=bool(name),
        power=bool(name) or given["output"] == "wide",
        criteria=RuleOptions(),
        since_seconds=given["since"],
    )
    session.present(question, views.JOB_PERIOD if given["since"] else views.JOB_DETAIL if name else views.JOBS)
