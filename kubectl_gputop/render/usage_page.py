"""Prints `usage` as one HTML page that needs no other file, script or network."""

import jinja2

from kubectl_gputop.commands.usage import UsageReport, utc_minute
from kubectl_gputop.model.grouping import UsageRow
from kubectl_gputop.render import text, usage_chart
from kubectl_gputop.render.markdown import is_numeric
from kubectl_gputop.render.usage_text import amount, if_sampled, money, period_sentence, row_name, title, usage_table


def _printable(value: object) -> object:
    """Spell out control characters. A macro's result is a subclass of `str` that holds our own markup."""
    return text.printable(value) if type(value) is str else value


def usage_page(report: UsageReport) -> str:
    def full_name(row: UsageRow) -> str:
        needs_namespace = report.grouping.field == "job" and not report.header.namespace
        return f"{row.namespace}/{row.name}" if needs_namespace else row_name(report, row)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"amount": amount, "money": money, "utc_minute": utc_minute}
    columns, hours = usage_table(report, wide=False).visible_columns(), report.totals.hours
    page = environment.get_template("usage.html").render(
        report=report,
        title=title(report),
        period=period_sentence(report),
        hours=hours,
        busy=if_sampled(hours, hours.busy),
        idle=if_sampled(hours, hours.idle),
        chart=usage_chart.build_chart(report, full_name),
        width=usage_chart.WIDTH,
        height=usage_chart.HEIGHT,
        columns=columns,
        numeric={column.id for column in columns if is_numeric(map(column.cell, report.rows))},
    )
    # In ASCII, the page is right whatever the encoding of stdout.
    return page.encode("ascii", "xmlcharrefreplace").decode()
