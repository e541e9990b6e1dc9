"""`options`: the flags that every cluster command takes. As with kubectl, a command's own help leaves them out."""

import click

from kubectl_gputop.cli import flags


@click.command(help="The connection and metrics flags of all commands.")
@click.pass_context
def options(ctx: click.Context) -> int:
    formatter = ctx.make_formatter()
    formatter.write_text("Every command that talks to a cluster takes these flags.")
    flags.write_sections(formatter, ctx, flags.cluster(click.Command("any")).params)
    click.echo(formatter.getvalue(), nl=False)
    return 0
