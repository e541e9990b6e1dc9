"""`host`."""

import click

from kubectl_gputop.cli import flags
from kubectl_gputop.cli.host_options import HostOptions
from kubectl_gputop.cli.options import pass_options
from kubectl_gputop.model.warnings import WarningCode


@click.command(cls=flags.Command)
@click.argument("hosts", metavar="[[USER@]HOST]...", nargs=-1)
@click.option("--input", "input_path", metavar="FILE", help="Read saved output, or - for stdin. One HOST may name it.")
@click.option("--condor", is_flag=True, help="The GPUs of an HTCondor pool, from condor_status here or on HOST.")
@click.option("--processes", is_flag=True, help="Also each GPU's processes, with user and rank.")
@click.option("--ssh-config", metavar="FILE", type=click.Path(exists=True, dir_okay=False), help="In place of yours.")
@flags.log
@flags.output(*flags.FORMATS, "pci-map")
@flags.refresh
@pass_options(HostOptions)
def host(options: HostOptions) -> int:
    """GPUs outside Kubernetes: here, over SSH, or in saved output.

    \b
    Examples:
      kubectl gputop host --processes
      kubectl gputop host gpu1 alice@gpu2 --refresh --log gpus.csv
      kubectl gputop host --condor submit1 -o pci-map
      nvidia-smi | kubectl gputop host --input -
    """
    from kubectl_gputop.cli.host_sources import host_reader
    from kubectl_gputop.cli.output import Printer, start_logging
    from kubectl_gputop.render.hosts import HOSTS

    start_logging(options)
    printer = Printer(HOSTS, options)
    with host_reader(options) as read:
        if options.refresh:
            printer.follow(lambda focus: read())
            return 0
        result = printer.once(read)
    return 3 if any(warning.code is WarningCode.HOST_FAILED for warning in result.header.warnings) else 0
