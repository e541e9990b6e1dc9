"""`options`: the flags that every cluster command takes. As with kubectl, a command's own help leaves them out."""

import click

from kubectl_gputop.cli import flags


@click.command()
@flags.cluster
def _any_command(**_: object) -> None:
    """Only its flags are used."""


@click.command()
@click.pass_context
def options(ctx: click.Context) -> int:
    """The connection and metrics flags of all commands."""
    formatter = ctx.make_formatter()
    formatter.write_text("Every command that talks to a cluster takes these flags.")
    flags.write_sections(formatter, ctx, [param for param in _any_command.params if flags.is_global(param)])
    click.echo(formatter.getvalue(), nl=False)
    return 0
