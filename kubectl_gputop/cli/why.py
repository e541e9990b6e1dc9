"""`why`."""

import click

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli import flags
from kubectl_gputop.cli.options import ClusterOptions, pass_options, split_target
from kubectl_gputop.model.explanations import Cause


class WhyOptions(ClusterOptions, frozen=True, kw_only=True):
    target: str
    stacks: bool


@click.command(cls=flags.Command)
@click.argument("target", metavar="[KIND/]NAME")
@flags.scope
@click.option("--stacks", is_flag=True, help="Read where each rank is, over exec. It pauses nothing.")
@flags.output(*flags.FORMATS, "markdown")
@flags.cluster
@pass_options(WhyOptions)
def why(options: WhyOptions) -> int:
    """Why a job waits, has failed, or is slow, and how far it has come.

    It exits 3 if it cannot tell. The commands that it suggests are printed, never run.

    \b
    Examples:
      kubectl gputop why llama -n nlp
      kubectl gputop why llama -n nlp --stacks
      kubectl gputop why pytorchjob/llama -n nlp -o markdown
    """
    from kubectl_gputop.cli.runner import Runner
    from kubectl_gputop.commands.why import explain_job, why_request
    from kubectl_gputop.live.question import Question
    from kubectl_gputop.render.explanations import WHY

    (kind, name), runner = split_target(options.target), Runner(options, WHY)
    selection = Selection(namespace=runner.first_session.namespace, job_name=name, kind=kind)
    question = Question(
        request=why_request(selection),
        function=lambda snapshot, collector, _: explain_job(
            snapshot,
            collector.history,
            collector.lookups,
            selection,
            runner.first_session.options.gpu_resource,
            options.stacks,
        ),
    )
    result = runner.once(lambda session: question)
    return 3 if result.explanation.cause == Cause.UNKNOWN else 0
