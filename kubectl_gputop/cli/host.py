"""`host`."""

from typing import Any

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.model.errors import UsageError


@click.command(cls=flags.Command)
@click.argument("hosts", metavar="[[USER@]HOST]...", nargs=-1)
@click.option("--input", "saved", metavar="FILE", help="Read saved output, or - for stdin. One HOST may name it.")
@click.option("--condor", is_flag=True, help="The GPUs of an HTCondor pool, from condor_status here or on HOST.")
@click.option("--processes", is_flag=True, help="Also each GPU's processes, with user and rank.")
@click.option("--ssh-config", metavar="FILE", type=click.Path(exists=True, dir_okay=False), help="In place of yours.")
@flags.log
@flags.output(*flags.FORMATS, "pci-map")
@flags.refresh
def host(hosts: tuple[str, ...], **given: Any) -> int:
    """GPUs outside Kubernetes: here, over SSH, or in saved output.

    \b
    Examples:
      kubectl gputop host --processes
      kubectl gputop host gpu1 alice@gpu2 --refresh --log gpus.csv
      kubectl gputop host --condor submit1 -o pci-map
      nvidia-smi | kubectl gputop host --input -
    """
    from kubectl_gputop.cli import machines
    from kubectl_gputop.cli.output import Printer, start_logging
    from kubectl_gputop.render import views

    if given["condor"] and given["processes"]:
        raise UsageError("HTCondor's ads list no processes; drop --processes or --condor")
    if given["saved"] and (given["refresh"] or len(hosts) > 1):
        raise UsageError("--input is read once, and is of one machine: it takes no --refresh and at most one HOST")
    start_logging(given)
    printer = Printer(views.HOSTS, given)
    with machines.reports(hosts, given) as produce:
        if printer.live:
            printer.follow(lambda focus: produce())
            return 0
        return 3 if any(warning.code == "host-failed" for warning in printer.once(produce).warnings) else 0
